project(
  'hmmfast', 'c', 'cython',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
numpy = declare_dependency(
  compile_args: [
    '-I' + numpy_include,
    '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION',
  ],
)
dependencies = [
  numpy,
  cc.find_library('m', required: false),
  dependency('openmp', required: get_option('openmp')),
]

# The sanitizers' runtime has to be loaded before Python starts, as .ci/sanitize does.
checked = get_option('checked')
if checked
  sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
  # Without the pool, each array has its own bounds.
  add_project_arguments(
    sanitizers, '-DHMMFAST_POOL_BYTES=0', '-O1', '-g1', '-fno-omit-frame-pointer',
    language: 'c',
  )
  add_project_link_arguments(sanitizers, language: 'c')
endif

cython_args = [
  '-3', '-I', meson.project_source_root(),
  '-X', 'boundscheck=@0@,wraparound=False,cdivision=True,initializedcheck=@0@'.format(
    checked ? 'True' : 'False',
  ),
]
# Never -ffast-math: the numerical contract rests on IEEE arithmetic.
c_args = cc.get_supported_arguments(
  '-ffp-contract=fast', '-fno-math-errno', '-Wno-attributes', '-Wno-psabi', '-Wno-unused-function',
  '-Wno-maybe-uninitialized', '--param=max-inline-insns-single=400',
  '--param=inline-unit-growth=200', '--param=large-stack-frame=4096',
  '--param=large-function-growth=400',
)

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {'avx2': ['-march=x86-64-v3'], 'avx512': ['-march=x86-64-v4']}
endif

# Each module's source, and its flags. The driver is compiled once for each instruction set.
modules = {}
foreach name : ['attributes', 'batches', 'clusters', 'cpu', 'reduction']
  modules += {name: [name, []]}
endforeach
foreach name, flags : instruction_sets
  if name in get_option('instruction_sets')
    modules += {'driver_' + name: ['driver', flags]}
  endif
endforeach

foreach name, module : modules
  py.extension_module(
    name, 'hmmfast/_kernels' / module[0] + '.pyx',
    cython_args: cython_args + ['--module-name', 'hmmfast._kernels.' + name],
    c_args: c_args + module[1],
    include_directories: 'hmmfast/_kernels',
    dependencies: dependencies,
    install: true,
    subdir: 'hmmfast/_kernels',
  )
endforeach

foreach name : ['_candidates', '_spelling']
  py.extension_module(
    name, 'hmmfast/tagging' / name + '.pyx',
    cython_args: cython_args,
    c_args: c_args,
    dependencies: dependencies,
    install: true,
    subdir: 'hmmfast/tagging',
  )
endforeach

# NumPy ships its samplers as a static library, for extensions to link.
py.extension_module(
  'poisson_draws', 'hmmfast/_kernels/poisson_draws.pyx',
  cython_args: cython_args,
  dependencies: [
    cc.find_library('npyrandom', dirs: numpy_include / '../../random/lib'),
    dependencies,
  ],
  install: true,
  subdir: 'hmmfast/_kernels',
)

py.extension_module(
  'cython_api', 'hmmfast/cython_api.pyx',
  cython_args: cython_args,
  install: true,
  subdir: 'hmmfast',
)

# The Python files, the stubs and the public .pxd are shipped; the kernels' sources are not.
list_unshipped = '''
import pathlib, sys
package = pathlib.Path(sys.argv[1])
for path in package.rglob("*"):
    if path.suffix not in (".py", ".pyi", ".typed") and not path.match("hmmfast/*.pxd"):
        print(path.relative_to(package))
'''
unshipped = run_command(py, '-c', list_unshipped, meson.project_source_root() / 'hmmfast', check: true)
install_subdir(
  'hmmfast',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_files: unshipped.stdout().splitlines(),
)
