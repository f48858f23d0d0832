# Every package that paddock uses. The build and the installed configuration both read this file.

include(${CMAKE_CURRENT_LIST_DIR}/find.cmake)

set(paddock_core_packages hana pfr nlohmann_json cpp-httplib openssl)
set(paddock_program_packages cli11 benchmark)
set(paddock_test_packages catch2)

# Each component is the target paddock::NAME, which adds its packages to the core.
set(paddock_components sqlite redis zstd yaml)
set(paddock_sqlite_packages sqlite3)
set(paddock_redis_packages hiredis)
set(paddock_zstd_packages zstd)
set(paddock_yaml_packages yaml-cpp)

# Where no VERSION is given, HEADER is one that older releases lack.
paddock_package(hana HEADER boost/hana.hpp CONDA "libboost-headers>=1.84" GITHUB boostorg/hana TAG boost-1.88.0)
paddock_package(pfr HEADER boost/pfr/core_name.hpp CONDA "libboost-headers>=1.84" GITHUB boostorg/pfr TAG boost-1.88.0)
paddock_package(nlohmann_json HEADER nlohmann/json.hpp VERSION 3.11 TARGET nlohmann_json::nlohmann_json
                CONDA "nlohmann_json>=3.11" GITHUB nlohmann/json TAG v3.12.0)
paddock_package(cpp-httplib HEADER httplib.h VERSION 0.43
                CONDA "cpp-httplib=0.43" GITHUB yhirose/cpp-httplib TAG v0.43.2)
paddock_package(openssl HEADER openssl/provider.h LIBRARIES ssl crypto CONDA "openssl=3" APT libssl-dev)
paddock_package(bubblewrap PROGRAM bwrap DEFINE PADDOCK_BWRAP_PATH CONDA bubblewrap APT bubblewrap)

paddock_package(sqlite3 HEADER sqlite3.h LIBRARIES sqlite3 CONDA libsqlite APT libsqlite3-dev)
paddock_package(hiredis HEADER hiredis/hiredis.h LIBRARIES hiredis CONDA libhiredis APT libhiredis-dev)
paddock_package(zstd HEADER zstd.h LIBRARIES zstd CONDA zstd APT libzstd-dev)
paddock_package(yaml-cpp HEADER yaml-cpp/yaml.h LIBRARIES yaml-cpp CONDA yaml-cpp APT libyaml-cpp-dev)

paddock_package(cli11 HEADER CLI/Argv.hpp CONDA "cli11>=2.4,<3" GITHUB CLIUtils/CLI11 TAG v2.5.0)
paddock_package(benchmark HEADER benchmark/benchmark.h LIBRARIES benchmark CONDA benchmark APT libbenchmark-dev)
paddock_package(catch2 CONFIG Catch2 VERSION 3.8 TARGET Catch2::Catch2WithMain
                CONDA "catch2>=3.8,<4" GITHUB catchorg/Catch2 TAG v3.8.1)
