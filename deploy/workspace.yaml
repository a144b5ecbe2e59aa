load_from:
  - grpc_server: { host: builder, port: 4000, location_name: builder }
  - grpc_server: { host: verifier, port: 4000, location_name: verifier }
