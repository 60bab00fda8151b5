suites += {
  'local': {
    'sources': files('connections_test.cpp', 'joining_test.cpp', 'peers_test.cpp'),
    'cpp_args': ['-DMANAQ_MESH_PROCESSES="@0@"'.format(fast_build ? 64 : 7)],
    'depends': [mesh],
  },
}
