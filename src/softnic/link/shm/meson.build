sources += [['softnic_shm', files(
  'addresses.cpp',
  'connection.cpp',
  'messages.cpp',
  'names.cpp',
  'process_socket.cpp',
  'registry.cpp',
  'shared_file.cpp',
  'shm_link.cpp',
)]]
