"""The labelassign gRPC server. `labelassign serve` calls `supervisor.serve`."""
