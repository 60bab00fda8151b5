sources += [['cm', files(
  'cm_file.cpp',
  'kernel_agent.cpp',
  'kernel_events.cpp',
)]]
