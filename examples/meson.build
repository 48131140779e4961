executable('demo', 'demo.c', dependencies: [lazuli_dep, libm])

utf8proc = dependency('libutf8proc', required: get_option('examples'))
if utf8proc.found()
    model_dependencies = [lazuli_dep, utf8proc, dependency('jansson', version: '>=2.14')]
    executable('embed', 'common.c', 'embed/bert.c', 'embed/main.c', 'embed/wordpiece.c', dependencies: model_dependencies)
    executable('generate', 'common.c', 'generate/bpe.c', 'generate/gpt2.c', 'generate/main.c', dependencies: model_dependencies)
    executable('train', 'common.c', 'train.c', dependencies: [model_dependencies, libm])
endif
