sources += [['driver_uverbs', files(
  'command_file.cpp',
  'control_plane.cpp',
  'events.cpp',
  'port_files.cpp',
  'queue_pairs.cpp',
  'resources.cpp',
  'survey.cpp',
  'system.cpp',
)]]
