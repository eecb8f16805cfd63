"""The gRPC server. Protobuf types stop here."""
