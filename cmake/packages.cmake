# Every package that paddock uses. The build and the installed configuration both read this file.

include(${CMAKE_CURRENT_LIST_DIR}/find.cmake)

set(paddock_core_packages boost nlohmann_json range-v3 openssl)
set(paddock_program_packages cli11 benchmark)
set(paddock_test_packages catch2 cpp-httplib)

# Each component is the target paddock::NAME, which adds its packages, if any, to the core.
set(paddock_components sqlite redis zstd yaml cloud mcp realtime docker hosted modal restate temporal)
set(paddock_sqlite_packages sqlite3)
set(paddock_redis_packages hiredis)
set(paddock_zstd_packages zstd)
set(paddock_yaml_packages yaml-cpp)
set(paddock_docker_packages libarchive)
set(paddock_hosted_packages libarchive)
set(paddock_restate_packages cpp-httplib)
set(paddock_temporal_packages grpc)
set(paddock_modal_packages grpc libarchive)

# The programs and the tests are built without these if they are absent, unless PADDOCK_COMPONENTS asks for them.
set(paddock_optional_packages grpc)

# The parts that <paddock/paddock.hpp> leaves out. Each is a unit of its own in paddock::compiled, so that a program
# links only those that it uses. A file belongs to the first unit that matches it.
paddock_unit(websocket PATHS io/http/websocket FOR realtime hosted modal)
paddock_unit(grpc PATHS io/grpc/ FOR temporal modal NEEDS grpc)
paddock_unit(docker PATHS backends/docker/ FOR docker NEEDS libarchive)
paddock_unit(hosted PATHS backends/hosted/ FOR hosted modal NEEDS libarchive)
paddock_unit(modal PATHS backends/modal/ FOR modal NEEDS ${paddock_modal_packages})
paddock_unit(cloud PATHS stores/cloud/ stores/s3/ FOR cloud)
paddock_unit(mcp PATHS mcp/ FOR mcp)
paddock_unit(realtime PATHS realtime/ FOR realtime)
paddock_unit(restate PATHS durable/restate/ FOR restate NEEDS ${paddock_restate_packages})
paddock_unit(temporal PATHS durable/temporal/ FOR temporal NEEDS ${paddock_temporal_packages})
paddock_unit(durable PATHS durable/ FOR restate temporal)

# Where no VERSION is given, HEADER is one that older releases lack.
paddock_package(boost HEADER boost/pfr/core_name.hpp CONDA "libboost-headers>=1.84"
                URL https://github.com/boostorg/boost/releases/download/boost-1.89.0/boost-1.89.0-b2-nodocs.tar.xz
                SHA256 875cc413afa6b86922b6df3b2ad23dec4511c8a741753e57c1129e7fa753d700)
paddock_package(nlohmann_json HEADER nlohmann/json.hpp VERSION 3.11 TARGET nlohmann_json::nlohmann_json
                CONDA "nlohmann_json>=3.11"
                URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
                SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
paddock_package(range-v3 HEADER range/v3/view/chunk_by.hpp CONDA "range-v3>=0.12"
                URL https://github.com/ericniebler/range-v3/archive/0.12.0.tar.gz
                SHA256 015adb2300a98edfceaf0725beec3337f542af4915cec4d0b89fa0886f4ba9cb)
paddock_package(cpp-httplib HEADER httplib.h VERSION 0.43 CONDA "cpp-httplib=0.43"
                URL https://github.com/yhirose/cpp-httplib/archive/v0.43.2.tar.gz
                SHA256 c2aba52598df7b2169a0510497fdd95c843421040b0997db82fefa22f9d50a5b)
paddock_package(openssl HEADER openssl/provider.h LIBRARIES ssl crypto CONDA "openssl=3" APT libssl-dev)
paddock_package(bubblewrap PROGRAM bwrap DEFINE PADDOCK_BWRAP_PATH CONDA bubblewrap APT bubblewrap)

paddock_package(sqlite3 HEADER sqlite3.h LIBRARIES sqlite3 CONDA libsqlite APT libsqlite3-dev)
paddock_package(hiredis HEADER hiredis/hiredis.h LIBRARIES hiredis CONDA libhiredis APT libhiredis-dev)
paddock_package(zstd HEADER zstd.h LIBRARIES zstd CONDA zstd APT libzstd-dev)
paddock_package(yaml-cpp HEADER yaml-cpp/yaml.h LIBRARIES yaml-cpp CONDA yaml-cpp APT libyaml-cpp-dev)
paddock_package(libarchive HEADER archive.h LIBRARIES archive CONDA libarchive APT libarchive-dev)
paddock_package(grpc HEADER grpc/grpc.h LIBRARIES grpc gpr CONDA libgrpc APT libgrpc-dev)

paddock_package(cli11 HEADER CLI/Argv.hpp CONDA "cli11>=2.4,<3"
                URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
                SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
paddock_package(benchmark HEADER benchmark/benchmark.h LIBRARIES benchmark CONDA benchmark APT libbenchmark-dev)
paddock_package(catch2 CONFIG Catch2 VERSION 3.8 TARGET Catch2::Catch2WithMain CONDA "catch2>=3.8,<4"
                URL https://github.com/catchorg/Catch2/archive/v3.16.0.tar.gz
                SHA256 0957cae5821b17ce07f0833aaa52b5137643a8382203221f363a8303c109af34)
