sources += [['softnic_server', files(
  'client.cpp',
  'client_memory.cpp',
  'config_space.cpp',
  'control_fifo.cpp',
  'interrupts.cpp',
  'link_service.cpp',
  'listener.cpp',
  'pci_function.cpp',
  'server.cpp',
  'session.cpp',
  'shared_files.cpp',
)]]
