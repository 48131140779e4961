install_headers('../include/lazuli.h')
install_subdir('../include/lazuli', install_dir: get_option('includedir'), install_tag: 'devel')
import('pkgconfig').generate(
    shared,
    description: 'A lazy tensor graph compiler',
    libraries_private: dependencies,
)

# Meson's own module for these files would need CMake on the machine that builds.
prefix_from_libraries = ''
foreach _ : get_option('libdir').split('/')
    prefix_from_libraries += '../'
endforeach
if import('fs').is_absolute(get_option('libdir'))
    prefix_from_libraries = get_option('prefix')
endif
cmake_values = {
    'VERSION': meson.project_version(),
    'MAJOR': meson.project_version().split('.')[0],
    'HEADERS_FROM_LIBRARIES': prefix_from_libraries / get_option('includedir'),
}
foreach name : ['lazuli-config.cmake', 'lazuli-config-version.cmake']
    configure_file(
        input: name + '.in',
        output: name,
        configuration: cmake_values,
        install_dir: get_option('libdir') / 'cmake/lazuli',
        install_tag: 'devel',
    )
endforeach
