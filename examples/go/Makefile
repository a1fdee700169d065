# Builds build/assign with Debian's Go packages. In a Go module, run the same protoc command with
# your own import path.
BUILD ?= build
PROTO := labelassign/v1/assign.proto
MAPPING := M$(PROTO)=example/labelassignv1

$(BUILD)/assign: main.go ../../proto/$(PROTO)
	mkdir -p $(BUILD)/src
	protoc -I ../../proto --go_out=$(MAPPING):$(BUILD)/src --go-grpc_out=$(MAPPING):$(BUILD)/src $(PROTO)
	GO111MODULE=off GOPATH=$(abspath $(BUILD)):/usr/share/gocode go build -o $@ main.go
