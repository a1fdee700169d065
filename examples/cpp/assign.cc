// assign ADDRESS PRESET HEIGHTxWIDTH... < LABELS
//
// Reads "image class cx cy w h" for each label, and prints each positive:
// level b a gj gi tcls src tbox[4] anch[2]
#include <grpcpp/grpcpp.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>

#include "labelassign/v1/assign.grpc.pb.h"

namespace pb = labelassign::v1;

int Fail(const std::string& message) {
  std::cerr << message << "\n";
  return 1;
}

int main(int argc, char** argv) {
  if (argc < 4) return Fail("usage: assign ADDRESS PRESET HEIGHTxWIDTH... < LABELS");
  pb::AssignRequest request;
  request.mutable_layout()->set_preset(argv[2]);
  for (int i = 3; i < argc; i++) {
    unsigned height, width;
    if (std::sscanf(argv[i], "%ux%u", &height, &width) != 2) {
      return Fail(std::string(argv[i]) + " is not HEIGHTxWIDTH");
    }
    pb::Size* size = request.mutable_layout()->add_shapes();
    size->set_height(height);
    size->set_width(width);
  }
  for (float value; std::cin >> value;) request.add_targets(value);
  if (!std::cin.eof()) return Fail("the labels hold something that is not a number");

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(513 << 20);  // the default holds about 87,000 positives
  auto stub = pb::AssignService::NewStub(
      grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
  if (const char* token = std::getenv("LABELASSIGN_TOKEN")) {
    context.AddMetadata("authorization", std::string("Bearer ") + token);
  }
  pb::AssignResponse reply;
  grpc::Status status = stub->Assign(&context, request, &reply);
  if (!status.ok()) return Fail(status.error_message());

  int i = 0;  // each array holds level 0's rows, then level 1's, and so on
  for (int level = 0; level < reply.positive_counts_size(); level++) {
    for (int end = i + reply.positive_counts(level); i < end; i++) {
      const float *tbox = &reply.tbox()[4 * i], *anch = &reply.anch()[2 * i];
      std::printf("%d %d %d %d %d %d %d %.9g %.9g %.9g %.9g %.9g %.9g\n", level, reply.b(i),
                  reply.a(i), reply.gj(i), reply.gi(i), reply.tcls(i), reply.src(i), tbox[0],
                  tbox[1], tbox[2], tbox[3], anch[0], anch[1]);
    }
  }
}
