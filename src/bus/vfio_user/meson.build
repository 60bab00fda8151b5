sources += [['bus_vfio_user', files(
  'client.cpp',
  'private_memory.cpp',
  'shared_file.cpp',
  'shared_memory.cpp',
  'vfio_user_bus.cpp',
)]]
