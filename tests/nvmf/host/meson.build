foreign_target = files('foreign_target.cpp')

suites += {
  'nvmf_host': {
    'sources': foreign_target + files(
      'events_test.cpp',
      'group_test.cpp',
      'memory_test.cpp',
      'paths_test.cpp',
    ),
  },
}
