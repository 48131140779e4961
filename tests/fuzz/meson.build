# Each name is a libFuzzer target, NAME.c, with the length of the seeded run that stands for it among the tests.
fuzz_targets = {'ir_text': 2000, 'ir_run': 500, 'program': 500, 'npy': 20000, 'safetensors': 20000}
foreach name, runs : fuzz_targets
    target = executable(
        name,
        name + '.c',
        name in ['npy', 'safetensors'] ? [] : 'graphs.c',
        dependencies: internals_dep,
        c_args: '-fsanitize=fuzzer-no-link',
        link_args: '-fsanitize=fuzzer',
    )
    test(
        'fuzz_' + name,
        target,
        args: ['-seed=1', f'-runs=@runs@', '-verbosity=0', '-len_control=0', '-dict=' + meson.current_source_dir() / 'words.dict'],
        suite: 'fuzz',
        timeout: 300,
    )
    if name == 'ir_run'
        test('fuzz_regressions', target, args: ['-runs=0', meson.current_source_dir() / 'graphs'], suite: 'fuzz')
    endif
endforeach
