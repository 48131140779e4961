# Each name is a libFuzzer target, NAME.c, with the length of the seeded run that stands for it among the tests.
# `./dev fuzz` reads the names from here, one a line.
fuzz_targets = {
    'ir_text': 2000,
    'ir_run': 500,
    'program': 500,
    'npy': 20000,
    'safetensors': 20000,
    'shards': 3000,
    'npz': 5000,
    'gguf': 5000,
    'onnx': 3000,
    'einsum': 2000,
    'signature': 5000,
    'bundle': 300,
    'tokenizers': 500,
}
examples = '../../examples'
more_sources = {
    'onnx': onnx_messages[0],
    'ir_text': 'graphs.c',
    'ir_run': 'graphs.c',
    'program': 'graphs.c',
    'tokenizers': [
        examples / 'common.c',
        examples / 'embed/wordpiece.c',
        examples / 'generate/bpe.c',
        examples / 'generate/string_table.c',
        examples / 'generate/vocabulary.c',
        examples / 'generate/words.c',
    ],
}
replay = [
    '-seed=1',
    '-verbosity=0',
    '-len_control=0',
    '-entropic=0',
    '-error_exitcode=1', # libFuzzer's own, 77, tells Meson that the test was skipped
    '-dict=' + meson.current_source_dir() / 'words.dict',
]
# The examples' own names meet the library's internal ones only here.
more_arguments = {'tokenizers': '-Drequire=require_in_examples'}
utf8proc = dependency('libutf8proc')
foreach name, runs : fuzz_targets
    if name == 'onnx' and not upb.found()
        continue
    endif
    target = executable(
        name,
        name + '.c',
        more_sources.get(name, []),
        include_directories: examples,
        dependencies: [internals_dep, utf8proc],
        c_args: ['-fsanitize=fuzzer-no-link', more_arguments.get(name, [])],
        link_args: '-fsanitize=fuzzer',
    )
    test('fuzz_' + name, target, args: [replay, f'-runs=@runs@'], suite: 'fuzz', timeout: 300)
    if name == 'ir_run'
        test('fuzz_regressions', target, args: [replay, '-runs=0', meson.current_source_dir() / 'graphs'], suite: 'fuzz')
    endif
endforeach
