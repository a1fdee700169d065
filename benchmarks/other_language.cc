// The timing half of other_language.py: ADDRESS SECONDS < float32 labels.
// Prints the reply's positives and bytes, then the seconds of each unary call.
#include <grpcpp/grpcpp.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "labelassign/v1/assign.grpc.pb.h"

namespace pb = labelassign::v1;
using Clock = std::chrono::steady_clock;

int main(int, char** argv) {
  pb::AssignRequest request;
  for (float x; std::fread(&x, sizeof x, 1, stdin) == 1;) request.add_targets(x);
  request.mutable_layout()->set_preset("yolov5");
  for (int side : {80, 40, 20}) {
    pb::Size* size = request.mutable_layout()->add_shapes();
    size->set_height(side);
    size->set_width(side);
  }
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(513 << 20);
  auto stub = pb::AssignService::NewStub(
      grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), arguments));

  pb::AssignResponse reply;
  double spent = 0;
  for (int call = 0; call <= 10 || spent < std::atof(argv[2]); call++) {
    Clock::time_point start = Clock::now();
    grpc::Status status;
    for (int wait_ms = 10; wait_ms < 1000; wait_ms *= 2) {  // retries count in the call's time
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(60));
      status = stub->Assign(&context, request, &reply);
      if (status.error_code() != grpc::UNAVAILABLE) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(wait_ms));
    }
    double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    if (!status.ok()) {
      std::fprintf(stderr, "%s\n", status.error_message().c_str());
      return 1;
    }
    if (call == 0) {  // it also connects, so it is not timed
      std::printf("%d %zu\n", reply.src_size(), reply.ByteSizeLong());
    } else {
      std::printf("%.9f\n", seconds);
      spent += seconds;
    }
  }
}
