suites += {'inspection': {'sources': files('inspection_test.cpp')}}
suites += {'attach': {'sources': files('metrics_test.cpp', 'questions_test.cpp')}}

attach_subject = executable(
  'attach_subject',
  'attach_subject.cpp',
  dependencies: [manaq, threads],
  override_options: quick_to_compile,
  build_by_default: false,
)

# These run the programs, as their users do.
shell_tests = {
  'attach': ['attach_test.py'],
  'commands': ['commands_test.py'],
  'configuration': ['configuration_test.py'],
  'format_1': ['format_1_test.py'],
  'two_ends': ['two_ends_test.py', 'LocalLink', 'Served'],
  'af_packet': ['two_ends_test.py', 'Veth.test_af_packet'],
  'af_xdp': ['two_ends_test.py', 'Veth.test_af_xdp'],
  'random': ['random_test.py'],
  'shortage': ['shortage_test.py'],
  'telemetry': ['telemetry_test.py'],
  'terminal': ['terminal_test.py'],
  'transcripts': ['transcripts_test.py'],
}
# A sanitized library cannot be preloaded into Debian's programs.
programs_of_shell_tests = [manaq_cli, manaq_softnic, manaq_perf, manaq_nvmf, manaq_smc, attach_subject]
if get_option('b_sanitize') == 'none'
  shell_tests += {'attach_verbs': ['attach_verbs_test.py']}
  programs_of_shell_tests += [manaq_run, manaq_verbs]
endif
foreach name, words : shell_tests
  cases = []
  foreach word : words
    cases += word.endswith('.py') ? files(word) : word
  endforeach
  test(
    'cli_' + name,
    find_program('python3'),
    args: ['-B', cases],
    env: {
      'MANAQ_BUILD_DIR': meson.project_build_root(),
      'MANAQ_RANDOM_SEEDS': fast_build ? '0 2' : '2 1',
      'MANAQ_RANDOM_COMMANDS': fast_build ? '400' : '160',
      'MANAQ_MANY_PROCESSES': fast_build ? '12' : '3',
      'MANAQ_MANY_QPS': fast_build ? '10000' : '600',
      'LSAN_OPTIONS': 'print_suppressions=0:suppressions=' + meson.current_source_dir() / 'leaks.txt',
    },
    depends: programs_of_shell_tests,
    suite: 'cli',
    timeout: 600,
  )
endforeach
