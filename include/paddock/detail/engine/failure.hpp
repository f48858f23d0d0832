#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>

#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/run/error.hpp>

namespace paddock::detail {

/// Cuts each absolute path to its last part. One in quotes may hold spaces.
inline std::string without_host_paths(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char before = i == 0 ? ' ' : text[i - 1];
    if (text[i] == '/' && std::string_view(" \n'\"([=").find(before) != std::string_view::npos) {
      const auto end = before == '\'' || before == '"' ? text.find(before, i) : text.find_first_of(" \n)]", i);
      if (const auto last = text.substr(0, end).rfind('/'); last != i) {
        out += "...";
        i = last;
      }
    }
    out += text[i];
  }
  return out;
}

/// Records the exception that is being handled as the run's failure, and returns it as an Error.
inline std::exception_ptr record_failure(RunScope& scope) {
  const auto record = [&](Failure kind, const Error& error, std::exception_ptr thrown = std::current_exception()) {
    const auto& session = scope.run.session;
    const Masker masker = strict_masker(session ? sandbox_support().manifest(*session) : given_manifest(scope.setup));
    scope.machine.apply(fail_run, kind, without_host_paths(masker(error.what())));
    return thrown;
  };
  const auto replace = [&](Failure kind, const auto& error) {
    return record(kind, error, std::make_exception_ptr(error));
  };
  try {
    throw;
  } catch (const CancelledError& error) {
    if (!scope.stop.expired()) return record(Failure::cancelled, error);
    const auto limit = std::to_string(scope.options.timeout->count());
    return replace(Failure::timeout, RunTimeoutError("the run timed out after " + limit + " ms"));
  } catch (const MaxTurnsError& error) {
    return record(Failure::max_turns, error);
  } catch (const BudgetError& error) {
    return record(Failure::budget, error);
  } catch (const TripwireError& error) {
    return record(Failure::guardrail, error);
  } catch (const Error& error) {
    return record(Failure::error, error);
  } catch (const std::exception& error) {
    return replace(Failure::error, CallbackError(scope.mask(error.what())));
  } catch (...) {
    return replace(Failure::error, CallbackError("a callback threw an object that is not a std::exception"));
  }
}

inline std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace paddock::detail
