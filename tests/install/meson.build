# A program that is built outside would lack the sanitizers' runtimes.
if get_option('b_sanitize') == 'none'
  test(
    'install',
    files('install_test.sh'),
    args: [meson.project_build_root(), meson.project_source_root()],
    depends: installed + example_programs,
    suite: 'install',
    timeout: 600,
  )
endif
