# All but the command, so that the fuzzer needs no more of the programs.
nbd_server = declare_dependency(
  link_with: static_library(
    'nbd_server',
    files(
      'client.cpp',
      'disk.cpp',
      'disk_life.cpp',
      'handshake.cpp',
      'server.cpp',
      'socket_file.cpp',
      'stream.cpp',
      'unflushed.cpp',
    ),
    include_directories: include_directories('../..'),
    dependencies: [manaq, fmt],
  ),
  include_directories: include_directories('../..'),
)
