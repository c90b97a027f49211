project(
  'hmmfast', 'c',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

fs = import('fs')
py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# pip puts Cython and NumPy in a new temporary folder each time. A build can be reused only if it
# names no file there, so it has its own copy of NumPy's headers and samplers.
copy_numpy = '''
import numpy, pathlib, shutil, sys
include, copy = pathlib.Path(numpy.get_include()), pathlib.Path(sys.argv[1], "numpy-" + numpy.__version__)
if not copy.exists():
    partial = copy.with_name("numpy-partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(include, partial / "include")
    shutil.copytree(include.parents[1] / "random" / "lib", partial / "lib")
    partial.rename(copy)
print(copy)
'''
numpy_copy = run_command(py, '-c', copy_numpy, meson.project_build_root(), check: true).stdout().strip()
numpy = declare_dependency(
  compile_args: [
    '-I' + numpy_copy / 'include',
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

# The versions are in the command so that a change in them builds again.
versions = run_command(
  py, '-c', 'import Cython, numpy; print(Cython.__version__, numpy.__version__, end="")',
  check: false,
)
if versions.returncode() == 0
  cython = [py, '-P', files('run_cython.py'), versions.stdout()]
else  # as in a cross build, where Cython belongs to another Python
  cython = find_program('cython', 'cython3')
endif

cython_args = [
  '-3', '-I', meson.project_source_root(), '--shared', 'hmmfast._kernels._cyutility',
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
# GCC spends seconds on this warning in long files.
add_project_arguments(cc.get_supported_arguments('-Wno-misleading-indentation'), language: 'c')

# For code that mostly calls Python.
light = checked ? [] : ['-O2']

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {'avx2': ['-march=x86-64-v3'], 'avx512': ['-march=x86-64-v4']}
endif
# The driver's one C file is compiled for each instruction set, under a name of its own.
drivers = {}
foreach name, flags : instruction_sets
  if name in get_option('instruction_sets')
    drivers += {'driver_' + name: flags + ['-DPyInit_driver=PyInit_driver_' + name]}
  endif
endforeach

# Memory views and Cython's other support code are compiled once, for all modules to share.
py.extension_module(
  '_cyutility',
  custom_target(output: '_cyutility.c', command: [cython, '-3', '--generate-shared', '@OUTPUT@']),
  c_args: light,
  install: true,
  subdir: 'hmmfast/_kernels',
)

# NumPy ships its samplers as a static library, for extensions to link.
samplers = cc.find_library('npyrandom', dirs: numpy_copy / 'lib')

# Each source, and the flags of each module that is compiled from it.
sources = {
  'hmmfast/_kernels/driver': drivers,
  'hmmfast/_kernels/attributes': {'attributes': []},
  'hmmfast/_kernels/batches': {'batches': []},
  'hmmfast/_kernels/clusters': {'clusters': []},
  'hmmfast/_kernels/cpu': {'cpu': light},
  'hmmfast/_kernels/piece_tables': {'piece_tables': light},
  'hmmfast/_kernels/poisson_draws': {'poisson_draws': light},
  'hmmfast/_kernels/reduction': {'reduction': []},
  'hmmfast/tagging/_candidates': {'_candidates': []},
  'hmmfast/tagging/_spelling': {'_spelling': []},
  'hmmfast/cython_api': {'cython_api': light},
}
foreach source, modules : sources
  generated = custom_target(
    input: source + '.pyx',
    output: '@BASENAME@.c',
    depfile: '@BASENAME@.c.dep',
    command: [cython, cython_args, '--depfile', '@INPUT@', '-o', '@OUTPUT@'],
  )
  foreach name, flags : modules
    py.extension_module(
      name, generated,
      c_args: c_args + flags,
      include_directories: 'hmmfast/_kernels',
      dependencies: dependencies + (name == 'poisson_draws' ? [samplers] : []),
      install: true,
      subdir: fs.parent(source),
    )
  endforeach
endforeach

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
