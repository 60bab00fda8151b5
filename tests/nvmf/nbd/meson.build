suites += {
  'nbd': {
    'sources': foreign_target + files(
      'data_test.cpp',
      'program_test.cpp',
      'protocol_test.cpp',
      'restart_test.cpp',
    ),
    'dependencies': nbd_server,
    'depends': manaq_nvmf,
  },
}
