# Each name is a libFuzzer target, NAME.c, with the length of the seeded run that stands for it among the tests.
fuzz_targets = {'ir_text': 5000, 'ir_run': 1000, 'npy': 20000, 'safetensors': 20000}
foreach name, runs : fuzz_targets
    target = executable(
        name,
        name + '.c',
        name.startswith('ir_') ? 'graphs.c' : [],
        dependencies: internals_dep,
        c_args: '-fsanitize=fuzzer-no-link',
        link_args: '-fsanitize=fuzzer',
    )
    test(
        'fuzz_' + name,
        target,
        args: ['-seed=1', f'-runs=@runs@', '-verbosity=0', '-dict=' + meson.current_source_dir() / 'words.dict'],
        suite: 'fuzz',
        timeout: 300,
    )
endforeach
