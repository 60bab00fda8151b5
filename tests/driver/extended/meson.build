suites += {
  'extended': {
    'sources': files(
      'features_test.cpp',
      'keys_test.cpp',
      'multicast_test.cpp',
      'requests_test.cpp',
      'shared_receives_test.cpp',
      'uc_test.cpp',
    ),
  },
}
