eal_probe = executable(
  'eal_probe',
  'eal_probe.cpp',
  dependencies: manaq_internals,
  override_options: quick_to_compile,
  build_by_default: false,
)

suites += {
  'runtime': {
    'sources': files(
      'config_test.cpp',
      'eal_test.cpp',
    ),
    'cpp_args': [
      '-DMANAQ_EAL_PROBE="@0@"'.format(eal_probe.full_path()),
      '-DMANAQ_DEFAULT_CONFIG="@0@"'.format(meson.project_source_root() / 'config/default.toml'),
    ],
    'depends': [eal_probe],
  },
}
