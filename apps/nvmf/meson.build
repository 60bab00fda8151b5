nvmf_parts = declare_dependency(
  link_with: static_library(
    'nvmf_app',
    files(
      'attributes.cpp',
      'client.cpp',
      'copy.cpp',
      'exports.cpp',
      'inspect.cpp',
      'load.cpp',
      'local_file.cpp',
      'local_target.cpp',
      'perf.cpp',
      'serve.cpp',
      'service.cpp',
    ),
    dependencies: [app_common, toml],
  ),
  dependencies: app_common,
)
