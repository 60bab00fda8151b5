suites += {
  'recorded': {
    'sources': files('mana_test.cpp', 'rxe_test.cpp'),
    'cpp_args': ['-DMANAQ_RECORDINGS="@0@"'.format(meson.current_source_dir() / 'data')],
  },
}
