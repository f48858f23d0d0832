#pragma once

#include <string>
#include <variant>

#include <paddock/core/item.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/run/event.hpp>
#include <paddock/run/state.hpp>

namespace paddock {

/// Speech to play, in the session's output format. It arrives faster than real time.
struct AudioDelta {
  std::string item_id;
  std::string bytes;
};

/// Stop playing, and drop what the player still holds. No more of this item's audio will come.
struct AudioInterrupted {
  std::string item_id;
  Duration played;  ///< How much of the item the model is told was heard.
};

/// The server has detected that the user started or stopped speaking.
struct SpeechStarted {};
struct SpeechStopped {};

/// More of what the user or the agent says or writes. No guardrail has seen it yet.
struct TranscriptDelta {
  std::string item_id;
  Role role;
  std::string text;
};

/// The complete text of an item. The user's transcript may arrive after the agent's reply.
struct TranscriptDone {
  std::string item_id;
  Role role;
  std::string text;
};

/// A tool call is waiting for `approve` or `reject`. The conversation continues meanwhile.
struct ApprovalNeeded : PendingApproval {};

/// An output guardrail has stopped what the agent was saying. The model is told, and replies again.
struct GuardrailTripped {
  std::string item_id;
  std::string guardrail;
  std::string message;
};

/// The agent has nothing more to say or do until the user speaks. Its last audio may still be playing.
struct TurnEnded {};

using RealtimeEvent = std::variant<AudioDelta, AudioInterrupted, SpeechStarted, SpeechStopped, TranscriptDelta,
                                   TranscriptDone, ApprovalNeeded, GuardrailTripped, TurnEnded, AgentChanged, ItemAdded,
                                   ToolStarted, ToolProgress, Warning>;

}  // namespace paddock
