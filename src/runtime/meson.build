folders += {
  'runtime': files(
    'adapter_server.cpp',
    'config.cpp',
    'config_forms.cpp',
    'config_schema.cpp',
    'config_toml.cpp',
    'config_value.cpp',
    'discovery.cpp',
    'eal.cpp',
    'eal_log.cpp',
    'open_device.cpp',
    'options.cpp',
    'telemetry.cpp',
  ),
}
