# Builds build/assign. Needs protoc, its gRPC plugin, and gRPC's C++ library.
BUILD ?= build
SOURCE ?= assign.cc
CXXFLAGS ?= -O2
PROTO := labelassign/v1/assign
STUBS := $(BUILD)/$(PROTO).pb.cc $(BUILD)/$(PROTO).grpc.pb.cc

$(BUILD)/assign: $(SOURCE) ../../proto/$(PROTO).proto
	mkdir -p $(BUILD)
	protoc -I ../../proto --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) $(PROTO).proto
	$(CXX) -std=c++17 $(CXXFLAGS) -I $(BUILD) -o $@ $(SOURCE) $(STUBS) \
		$$(pkg-config --cflags --libs grpc++ protobuf)
