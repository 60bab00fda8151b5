subdir('nbd')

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
      'nbd/command.cpp',
      'perf.cpp',
      'serve.cpp',
      'service.cpp',
    ),
    dependencies: [app_common, nbd_server, toml],
  ),
  dependencies: app_common,
)
