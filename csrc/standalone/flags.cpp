#include "standalone/flags.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>

namespace torchbench {
namespace {

constexpr std::int64_t kMostIterations = 10'000'000;

std::optional<bool> truth(std::string word) {
  static const std::map<std::string, bool> words{
      {"true", true},   {"1", true},  {"yes", true}, {"y", true},  {"t", true},
      {"false", false}, {"0", false}, {"no", false}, {"n", false}, {"f", false}};
  std::transform(word.begin(), word.end(), word.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  const auto found = words.find(word);
  return found == words.end() ? std::nullopt : std::optional(found->second);
}

std::int64_t iterations(const std::string& text) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count > kMostIterations) {
    throw UsageError("--iter is '" + text + "'. Give a whole number from 0 to 10,000,000.");
  }
  if (count < 0) {
    throw UsageError("Number of main runs should be non negative, provided " + text + ".");
  }
  return count;
}

void set_model(Flags& flags, const std::string& path) {
  if (!flags.model.empty() && flags.model != path) {
    throw UsageError("Two models were named: " + flags.model + " and " + path + ". Name one.");
  }
  flags.model = path;
}

}  // namespace

Flags parse_flags(const std::vector<std::string>& words) {
  Flags flags;
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const size_t start = word.find_first_not_of('-');
    if (start == 0 || start == std::string::npos) {
      set_model(flags, word);
      continue;
    }
    const size_t equals = word.find('=');
    const bool joined = equals != std::string::npos;
    const bool followed = index + 1 < words.size();
    std::string name = word.substr(start, equals - start);
    std::replace(name.begin(), name.end(), '-', '_');
    const auto value = [&] {
      if (!joined && !followed) {
        throw UsageError(word + " needs a value. See --help.");
      }
      return joined ? word.substr(equals + 1) : words[++index];
    };
    if (name == "model") {
      set_model(flags, value());
    } else if (name == "iter") {
      flags.iterations = iterations(value());
    } else if (name == "runtime") {
      flags.runtime = value();
    } else if (name == "device") {
      flags.device = value();
    } else if (name == "report_pep") {
      // A word that follows is its value only if it is a truth value, not a path.
      const bool has_value = joined || (followed && truth(words[index + 1]).has_value());
      const auto given = has_value ? truth(value()) : std::optional(true);
      if (!given) {
        throw UsageError(word + " is neither true nor false. See --help.");
      }
      flags.report_pep = *given;
    } else if (!joined && (name == "noreport_pep" || name == "no_report_pep")) {
      flags.report_pep = false;
    } else if (name == "help" || name == "h") {
      flags.help = true;
    } else {
      throw UsageError("'" + word + "' was not expected. See --help.");
    }
  }
  if (flags.model.empty() && !flags.help) {
    throw UsageError("No model was named. Give one with --model FILE.");
  }
  return flags;
}

}  // namespace torchbench
