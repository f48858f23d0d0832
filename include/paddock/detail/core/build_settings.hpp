#pragma once

#include <nlohmann/json.hpp>

#include <paddock/core/config.hpp>

// Some macros change the layout of types that a program and paddock::compiled both use, but not the names by which they
// are linked. So each file calls a function whose name holds its own settings, and the library defines only the one
// with the library's. The linker's "undefined reference" then shows the settings of the file that differs.

namespace paddock::detail {

template <bool On>
struct JSON_DIAGNOSTICS_is {};
template <bool On>
struct JSON_DIAGNOSTIC_POSITIONS_is {};
template <int Major, int Minor, int Patch>
struct nlohmann_json_version_is {};
template <bool On>
struct GLIBCXX_DEBUG_is {};
template <bool On>
struct GLIBCXX_USE_CXX11_ABI_is {};

template <class... Settings>
struct SettingList {};

using BuildSettings = SettingList<
#if defined(JSON_DIAGNOSTICS) && JSON_DIAGNOSTICS
    JSON_DIAGNOSTICS_is<true>,
#else
    JSON_DIAGNOSTICS_is<false>,
#endif
#if defined(JSON_DIAGNOSTIC_POSITIONS) && JSON_DIAGNOSTIC_POSITIONS
    JSON_DIAGNOSTIC_POSITIONS_is<true>,
#else
    JSON_DIAGNOSTIC_POSITIONS_is<false>,
#endif
#ifdef _GLIBCXX_DEBUG
    GLIBCXX_DEBUG_is<true>,
#else
    GLIBCXX_DEBUG_is<false>,
#endif
#if defined(_GLIBCXX_USE_CXX11_ABI) && _GLIBCXX_USE_CXX11_ABI
    GLIBCXX_USE_CXX11_ABI_is<true>,
#else
    GLIBCXX_USE_CXX11_ABI_is<false>,
#endif
    nlohmann_json_version_is<NLOHMANN_JSON_VERSION_MAJOR, NLOHMANN_JSON_VERSION_MINOR, NLOHMANN_JSON_VERSION_PATCH>>;

PADDOCK_INLINE bool build_libpaddock_with_the_same(BuildSettings settings) noexcept;

#ifdef PADDOCK_COMPILED
// Neither the optimiser nor the linker's removal of unused sections drops an initialiser.
[[maybe_unused]] static const bool build_settings_match = build_libpaddock_with_the_same({});
#endif

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/build_settings.ipp>
#endif
