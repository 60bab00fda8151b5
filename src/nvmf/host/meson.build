sources += [['nvmf_host', files(
  'association.cpp',
  'connect.cpp',
  'discovery.cpp',
  'group.cpp',
  'initiator.cpp',
  'namespaces.cpp',
  'path.cpp',
  'queue.cpp',
  'segments.cpp',
  'session.cpp',
  'session_life.cpp',
  'session_paths.cpp',
)]]
