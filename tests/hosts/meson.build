# A sanitized drop-in cannot be preloaded into Debian's programs.
foreach group : ['Paths', 'Troubles', 'Sharing', 'Served', 'DpdkPorts'] + (fast_build ? ['Verbs'] : [])
  test(
    'hosts_' + group.to_lower(),
    find_program('python3'),
    args: ['-B', files('hosts_test.py'), group],
    env: {'MANAQ_BUILD_DIR': meson.project_build_root()},
    depends: [manaq_cli, manaq_perf, manaq_nvmf, manaq_smc, manaq_softnic, examples['shared_port'], examples['echo_client']] + (fast_build ? [manaq_run, manaq_verbs] : []),
    suite: 'hosts',
    timeout: 600,
  )
endforeach
