# Programs that look for the device in other ways, or are checked while they use it. A sanitized
# library cannot be preloaded, so those builds have no use for them.
sought_programs = []
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

gtest_main = dependency('gtest_main', method: 'pkg-config', include_type: 'system')
as_a_test = {'override_options': quick_to_compile, 'build_by_default': false}

sought_programs += [
  shared_module('plugin', 'plugin.cpp', kwargs: as_a_test),
  executable('static_program', 'static_program.cpp', link_args: '-static', kwargs: as_a_test),
  executable(
    'seeker',
    files('loading_test.cpp', 'paths_test.cpp'),
    dependencies: [gtest, gtest_main, verbs.partial_dependency(compile_args: true), dependency('dl')],
    build_rpath: '$ORIGIN',
    # Unlike the older RPATH, RUNPATH serves only the calls of the file that has it.
    link_args: '-Wl,--enable-new-dtags',
    kwargs: as_a_test,
  ),
]

checked_builds = {
  'plain': [],
  'asan': '-fsanitize=address',
  'tsan': '-fsanitize=thread',
  'static_tsan': '-fsanitize=thread',
}
# TSan's wrappers then come before the library's, as clang's always do.
static_tsan = cpp.get_id() == 'gcc' ? ['-static-libtsan', '-rdynamic'] : []
foreach name, flags : checked_builds
  sought_programs += executable(
    'checked_' + name,
    files('../fixture.cpp', 'checked_test.cpp'),
    include_directories: include_directories('../..'),
    cpp_args: flags,
    link_args: [flags, name == 'static_tsan' ? static_tsan : []],
    dependencies: [verbs, rdmacm, gtest_main],
    kwargs: as_a_test,
  )
endforeach
