#pragma once

#include <paddock/detail/core/masker.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <paddock/core/limits.hpp>
#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/core/value_forms.hpp>

namespace paddock::detail {

PADDOCK_INLINE bool names_credential(std::string_view name) {
  const std::vector<std::string> words = value_forms::words_of(name);
  if (words.empty()) return false;
  const auto is_one_of = [](std::string_view word, std::initializer_list<std::string_view> list) {
    return std::ranges::find(list, word) != list.end();
  };
  if (std::ranges::count(words, "WEBHOOK") != 0 && is_one_of(words.back(), {"WEBHOOK", "URL"})) return true;
  // These names describe a credential but do not hold one, as in SSH_AUTH_SOCK, TOKEN_URL and PASSWORD_MIN_LENGTH.
  if (is_one_of(words.back(),
                {"FILE",   "PATH",   "DIR",  "SOCK",    "URL",      "URI",  "ENDPOINT", "HOST",   "DOMAIN",
                 "PORT",   "REGION", "NAME", "USER",    "USERNAME", "TYPE", "MODE",     "METHOD", "PREFIX",
                 "LENGTH", "LIMIT",  "TTL",  "ENABLED", "ENV",      "VAR",  "STDIN"})) {
    return false;
  }
  if (is_one_of(words.front(), {"NO", "DISABLE", "ENABLE", "SKIP", "USE", "REQUIRE"})) return false;  // switches
  if (words.front() == "GIT" && std::ranges::count(words, "CONFIG") != 0) return false;  // GIT_CONFIG_KEY_0
  const auto is_harmless_kind = [&](std::string_view word) {
    return is_one_of(word, {"PUBLIC", "CACHE", "SORT", "PRIMARY", "PARTITION", "PROJECT"});
  };
  if (words.size() > 1 && words.back() == "KEY" && is_harmless_kind(words[words.size() - 2])) return false;
  // These words have other uses at the start of a name, as in AUTH_PROVIDER and JWT_ISSUER.
  const bool has_suffix = words.size() > 1 && is_one_of(words.back(), {"HEADER", "VALUE", "JSON", "CONFIG"});
  const std::string& last = words[words.size() - (has_suffix ? 2 : 1)];
  if (is_one_of(last, {"KEYS", "SECRETS", "PASS", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "CREDENTIALS", "CREDS",
                       "COOKIE", "BEARER", "JWT", "SIG", "SIGNATURE"}) ||
      (last == "PWD" && words.size() > 1)) {
    return true;
  }
  return std::ranges::any_of(words, [](std::string_view word) {
    return word.ends_with("KEY") || word.ends_with("TOKEN") || word.ends_with("SECRET") || word.ends_with("PASSWORD") ||
           word.ends_with("PASSWD") || word.ends_with("PASSPHRASE");
  });
}

PADDOCK_INLINE bool looks_like_token(std::string_view value) {
  constexpr std::size_t least_bytes = 20;
  const auto is_token_char = [](char c) { return is_word_char(c) || c == '-' || c == '.'; };
  if (value.size() < least_bytes || !std::ranges::all_of(value, is_token_char)) return false;
  if (std::ranges::none_of(value, ascii::is_digit) && std::ranges::none_of(value, ascii::is_upper)) return false;
  constexpr std::array starts{"ghp_",  "gho_",  "ghs_", "ghu_", "github_pat_", "glpat-", "sk-",  "sk_live_", "rk_live_",
                              "xoxb-", "xoxp-", "AKIA", "ASIA", "AIza",        "eyJ",    "npm_", "pypi-",    "hf_"};
  return std::ranges::any_of(starts, [&](const char* start) { return value.starts_with(start); });
}

PADDOCK_INLINE bool is_distinctive(std::string_view value) {
  if (value.size() >= limits::min_masked_key_bytes) return true;
  return value.size() >= limits::min_masked_mixed_bytes && std::ranges::any_of(value, ascii::is_digit) &&
         std::ranges::any_of(value, ascii::is_letter);
}

PADDOCK_INLINE void Masker::add_pattern(Pattern pattern) {
  if (pattern.text.size() == pattern.before + pattern.after) return;
  for (Pattern& known : patterns_) {
    if (known.text != pattern.text || known.before != pattern.before || known.after != pattern.after) continue;
    if (known.name.empty()) known.name = std::move(pattern.name);
    return;
  }
  reach_ = std::max(reach_, pattern.text.size() + 1);
  patterns_.push_back(std::move(pattern));
}

PADDOCK_INLINE void Masker::hide(std::string_view value, std::string_view name) {
  add_pattern({std::string(value), std::string(name)});
  if (!is_distinctive(value)) return;
  for (std::string& form : value_forms::encodings_of(value)) add_pattern({std::move(form), std::string(name)});
}

PADDOCK_INLINE void Masker::hide_named(std::string_view name, std::string_view value) {
  value = ascii::trim(value);
  if (is_distinctive(value)) {
    hide(value, name);
    // A key of several lines is also printed a line at a time, or with other line ends.
    for (const std::string_view line : ascii::split(value, "\r\n")) {
      if (line.size() >= 20 && line.find(' ') == std::string_view::npos)
        add_pattern({std::string(line), std::string(name)});
    }
    // What follows the scheme in "Bearer ..." is used alone.
    const auto words = ascii::split(value, " ");
    if (words.size() == 2 && words[1].size() >= 16) hide(words[1], name);
    return;
  }
  if (name.empty()) return;
  // As shells, YAML, JSON, Python and Node print a variable.
  for (const std::string_view sign : {"=", "=\"", "='", " = ", " = \"", " = '", ": ", ": \"", ": '", "\":\"", "\": \"",
                                      "': '", "=\\\"", R"(\":\")", R"(\": \")"}) {
    add_pattern({.text = concat({name, sign, value}),
                 .name = std::string(name),
                 .before = name.size() + sign.size(),
                 .ends_word = true});
  }
}

PADDOCK_INLINE void Masker::hide_strictly(std::string_view value) {
  constexpr std::size_t least_bytes = 6;
  value = ascii::trim(value);
  const bool is_plain = std::ranges::all_of(value, ascii::is_letter) || std::ranges::all_of(value, ascii::is_digit);
  if (!is_distinctive(value) && (value.size() < least_bytes || is_plain)) return;
  hide(value);
  hide(value_forms::json_escaped(value, false));
}

PADDOCK_INLINE void Masker::hide_variable(std::string_view name, std::string_view value) {
  if ((names_credential(name) && !value_forms::is_path(value)) || looks_like_token(value)) hide_named(name, value);
  hide_in_urls(name, value);
  hide_in_settings(name, value);
}

/// The password in `scheme://user:password@host`, or the token in `scheme://token@host`.
PADDOCK_INLINE void Masker::hide_in_urls(std::string_view name, std::string_view text) {
  for (auto at = text.find("://"); at != std::string_view::npos; at = text.find("://")) {
    text.remove_prefix(at + 3);
    const std::string_view url = text.substr(0, std::min(text.find_first_of(" \t\r\n"), text.find("://")));
    const auto sign = url.substr(0, url.find('?')).rfind('@');
    if (sign == std::string_view::npos) continue;
    std::string_view pair = url.substr(0, sign);
    // People leave a slash in a password unescaped, but in `host:8080/@scope` there is no password.
    if (const auto slash = pair.find('/'); slash != std::string_view::npos) {
      const std::string_view authority = pair.substr(0, slash);
      if (authority.find('@') != std::string_view::npos) {
        pair = authority.substr(0, authority.rfind('@'));
      } else if (std::ranges::all_of(authority.substr(std::min(authority.find(':'), slash - 1) + 1), ascii::is_digit)) {
        continue;
      }
    }
    const auto colon = pair.find(':');
    const std::string_view user = pair.substr(0, colon);
    if (user.size() >= 20) hide(user, name);
    if (colon == std::string_view::npos) continue;
    const std::string_view password = pair.substr(colon + 1);
    add_pattern({.text = concat({"/", pair, "@"}), .name = std::string(name), .before = colon + 2, .after = 1});
    for (const std::string& form : {std::string(password), percent_decode_leniently(password)}) {
      if (is_distinctive(form)) hide(form, name);
    }
  }
}

/// The values in `?token=...&x=1`, `Server=db;Password=...` and `-Ddb.password=...`.
PADDOCK_INLINE void Masker::hide_in_settings(std::string_view name, std::string_view text) {
  if (text.find('=') == std::string_view::npos) return;
  for (const std::string_view setting : ascii::split(text, "?&;, \t\r\n")) {
    const auto sign = setting.find('=');
    if (sign == std::string_view::npos) continue;
    const std::string_view key = setting.substr(0, sign);
    const std::string_view value = ascii::trim(setting.substr(sign + 1), "\"'");
    if (!(names_credential(key) || key == "Pwd" || key == "pwd") || value_forms::is_path(value)) continue;
    if (is_distinctive(value)) {
      hide(value, name);
      hide(percent_decode_leniently(value), name);
    } else if (!value.empty()) {
      const auto before = static_cast<std::size_t>(value.data() - setting.data());
      add_pattern({.text = std::string(setting.substr(0, before + value.size())),
                   .name = std::string(name),
                   .before = before,
                   .ends_word = true});
    }
  }
}

PADDOCK_INLINE void Masker::add(std::shared_ptr<const Masker> other) {
  if (!other || other->empty()) return;
  reach_ = std::max(reach_, other->reach_);
  parts_.push_back(std::move(other));
}

PADDOCK_INLINE std::size_t Masker::find(const Pattern& pattern, std::string_view text, std::size_t from,
                                        bool is_whole) {
  while (from + pattern.text.size() <= text.size()) {
    const void* found = ::memmem(text.data() + from, text.size() - from, pattern.text.data(), pattern.text.size());
    if (found == nullptr) break;
    const auto at = static_cast<std::size_t>(static_cast<const char*>(found) - text.data());
    const std::size_t end = at + pattern.text.size();
    if (!pattern.ends_word || (end == text.size() ? is_whole : !is_word_char(text[end]))) return at;
    from = at + 1;
  }
  return std::string_view::npos;
}

PADDOCK_INLINE std::vector<Masker::Span> Masker::spans(std::string_view text, bool is_whole) const {
  std::vector<Span> found;
  for_each_pattern([&](const Pattern& pattern) {
    for (auto at = find(pattern, text, 0, is_whole); at != std::string_view::npos;
         at = find(pattern, text, at + 1, is_whole)) {
      found.push_back({at + pattern.before, at + pattern.text.size() - pattern.after});
    }
  });
  std::ranges::sort(found, {}, &Span::begin);
  return found;
}

PADDOCK_INLINE std::size_t Masker::undecided_from(std::string_view text) const {
  std::size_t first = text.size();
  for_each_pattern([&](const Pattern& pattern) {
    const std::size_t longest = std::min(text.size(), pattern.text.size() - (pattern.ends_word ? 0 : 1));
    for (auto at = text.find(pattern.text[0], text.size() - longest); at < first;
         at = text.find(pattern.text[0], at + 1)) {
      if (std::string_view(pattern.text).starts_with(text.substr(at))) first = std::min(first, at + pattern.before);
    }
  });
  return first;
}

PADDOCK_INLINE std::size_t Masker::leftover_in(std::string_view text) const {
  std::size_t longest = 0;
  for_each_pattern([&](const Pattern& pattern) {
    const std::string_view whole = pattern.text;
    for (std::size_t size = std::min(whole.size() - 1, text.size()); size > longest + pattern.after; --size) {
      if (whole.ends_with(text.substr(0, size))) longest = size - pattern.after;
    }
  });
  return longest;
}

PADDOCK_INLINE std::string Masker::operator()(std::string text) const {
  const std::vector<Span> hidden = spans(text, true);
  if (hidden.empty()) return text;
  std::string masked;
  std::size_t passed = 0;
  for (const Span& span : hidden) {
    if (span.begin >= passed) masked.append(text, passed, span.begin - passed).append(mask_mark);
    passed = std::max(passed, span.end);
  }
  return masked.append(text, passed);
}

PADDOCK_INLINE std::vector<Masker::Span> Masker::locate(std::string_view text, std::vector<Span> parts) const {
  struct Mark {
    std::size_t begin;  // of what it hides
    std::size_t end;
    std::size_t at;  // in the masked text
  };
  const auto after = [](const Mark& mark, std::size_t offset) {
    return mark.at + mask_mark.size() + offset - mark.end;
  };
  std::vector<Mark> marks;
  for (const Span& span : spans(text, true)) {
    if (!marks.empty() && span.begin < marks.back().end) {
      marks.back().end = std::max(marks.back().end, span.end);
    } else {
      marks.push_back({span.begin, span.end, marks.empty() ? span.begin : after(marks.back(), span.begin)});
    }
  }
  const auto moved = [&](std::size_t offset, std::size_t within_mark) {
    const auto next = std::ranges::lower_bound(marks, offset, {}, &Mark::begin);
    if (next == marks.begin()) return offset;
    const Mark& mark = *(next - 1);
    return offset < mark.end ? mark.at + within_mark : after(mark, offset);
  };
  for (Span& part : parts) part = {moved(part.begin, 0), moved(part.end, mask_mark.size())};
  return parts;
}

PADDOCK_INLINE bool Masker::finds(std::string_view text) const {
  bool found = false;
  for_each_pattern(
      [&](const Pattern& pattern) { found = found || find(pattern, text, 0, true) != std::string_view::npos; });
  return found;
}

PADDOCK_INLINE std::vector<std::string> Masker::found_in(std::string_view text) const {
  std::vector<std::string> names;
  for_each_pattern([&](const Pattern& pattern) {
    if (std::ranges::count(names, pattern.name) == 0 && find(pattern, text, 0, true) != std::string_view::npos) {
      names.push_back(pattern.name);
    }
  });
  std::ranges::sort(names);
  if (names.size() > 1 && names.front().empty()) names.erase(names.begin());
  return names;
}

PADDOCK_INLINE MaskedStream::MaskedStream(std::shared_ptr<const Masker> masker, Mark mark)
    : masker_(std::move(masker)), mark_(mark) {}

PADDOCK_INLINE std::string MaskedStream::release(const std::vector<Masker::Span>& spans, std::size_t end) {
  std::string out;
  const auto pass_until = [&](std::size_t position) {
    if (position <= passed_) return;
    out.append(recent_, passed_, position - passed_);
    passed_ = position;
    in_mark_ = false;
  };
  for (const Masker::Span& span : spans) {
    if (span.begin >= end) break;
    if (span.end <= passed_) continue;
    pass_until(span.begin);
    if (mark_ == Mark::same_size) {
      out.append(span.end - passed_, '*');
    } else if (!in_mark_ || span.begin == passed_) {
      out.append(mask_mark);
    }
    passed_ = span.end;
    in_mark_ = true;
  }
  pass_until(end);
  return out;
}

PADDOCK_INLINE std::string MaskedStream::add(std::string_view bytes) {
  if (masker_->empty() || bytes.empty()) return std::string(bytes);
  recent_.append(bytes);
  std::string out;
  if (std::exchange(after_cut_, false)) {
    if (const std::size_t size = masker_->leftover_in(recent_); size >= min_revealing_bytes)
      out = release({{0, size}}, size);
  }
  std::string rest = release(masker_->spans(recent_, false), masker_->undecided_from(recent_));
  out = out.empty() ? std::move(rest) : out + rest;
  // A value that has not been passed on may have its name in what has.
  const std::size_t obsolete = passed_ - std::min(passed_, masker_->reach());
  recent_.erase(0, obsolete);
  passed_ -= obsolete;
  return out;
}

PADDOCK_INLINE std::string MaskedStream::pause() {
  if (recent_.size() - masker_->undecided_from(recent_) >= min_revealing_bytes) return {};
  return release(masker_->spans(recent_, true), recent_.size());
}

PADDOCK_INLINE std::string MaskedStream::cut() {
  std::string out;
  if (const std::size_t from = masker_->undecided_from(recent_); recent_.size() - from >= min_revealing_bytes) {
    out = release({{from, recent_.size()}}, recent_.size());
  }
  out += finish();
  after_cut_ = true;
  return out;
}

PADDOCK_INLINE std::string MaskedStream::finish() {
  std::string out = release(masker_->spans(recent_, true), recent_.size());
  recent_.clear();
  passed_ = 0;
  in_mark_ = after_cut_ = false;
  return out;
}

}  // namespace paddock::detail
