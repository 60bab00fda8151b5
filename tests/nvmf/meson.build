suites += {
  'nvmf': {
    'sources': files(
      'admin_test.cpp',
      'authentication_test.cpp',
      'block_device_test.cpp',
      'cancel_test.cpp',
      'disk.cpp',
      'event_test.cpp',
      'first_try_test.cpp',
      'identity_test.cpp',
      'image_test.cpp',
      'io_test.cpp',
      'program_test.cpp',
      'raw_host.cpp',
      'recovery_test.cpp',
      'refusal_test.cpp',
      'reload_test.cpp',
      'service_test.cpp',
      'statistics_test.cpp',
      'store_test.cpp',
    ),
    # disk.cpp stands between the target and the kernel.
    'dependencies': declare_dependency(
      link_args: '-Wl,--wrap=io_uring_submit,--wrap=io_uring_queue_init,--wrap=statx,--wrap=name_to_handle_at',
    ),
    'depends': [manaq_nvmf, manaq_cli, examples['own_store'], examples['storage']],
  },
}
