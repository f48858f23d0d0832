#pragma once

#include <paddock/run/store.hpp>

#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/run/saved.hpp>

namespace paddock {

PADDOCK_INLINE RunState RunStore::load(std::string_view run_id) {
  const auto journal = entries(run_id);
  if (journal.empty()) throw StoreError(detail::concat({"the store has no run '", run_id, "'"}));
  return RunState(detail::load_journal(journal));
}

}  // namespace paddock
