suites += {
  'capi': {
    'sources': files('connections_test.cpp', 'examples_test.cpp', 'objects_test.cpp', 'traffic_test.cpp'),
    # As in C, a struct names only the members that are not zero.
    'cpp_args': ['-Wno-missing-field-initializers'],
    'depends': [
      examples['c_echo_client'],
      examples['c_echo_server'],
      examples['echo_client'],
      examples['echo_server'],
    ],
  },
}
