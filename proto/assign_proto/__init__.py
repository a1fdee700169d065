"""The labelassign.v1 wire format: generated stubs, and the codec between arrays and messages."""
