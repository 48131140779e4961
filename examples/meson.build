executable('demo', 'demo.c', dependencies: [lazuli_dep, libm])
executable('run_model', 'run_model.c', dependencies: lazuli_dep)

utf8proc = dependency('libutf8proc', required: get_option('examples'))
if utf8proc.found()
    model_dependencies = [lazuli_dep, utf8proc, dependency('jansson', version: '>=2.14')]
    executable('embed', 'common.c', 'embed/bert.c', 'embed/main.c', 'embed/wordpiece.c', dependencies: model_dependencies)
    language_models = static_library(
        'language_models',
        'common.c',
        'generate/bpe.c',
        'generate/decoder.c',
        'generate/gpt2.c',
        'generate/llama.c',
        'generate/llama_loading.c',
        'generate/model.c',
        'generate/options.c',
        'generate/sampling.c',
        'generate/string_table.c',
        'generate/vocabulary.c',
        'generate/words.c',
        dependencies: model_dependencies,
    )
    executable('generate', 'generate/main.c', 'generate/measuring.c', link_with: language_models, dependencies: [model_dependencies, libm])
    executable('chat', 'generate/chat.c', link_with: language_models, dependencies: model_dependencies)
    executable('train', 'common.c', 'train.c', dependencies: [model_dependencies, libm])
endif
