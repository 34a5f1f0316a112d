// Finding a call's decision, and its callee's facts, by the keys of es/policy/names.py.
#pragma once

#include "settings.h"

#include "llvm/ADT/StringExtras.h"

#include <optional>

namespace es {

// The length of the libc++ version tag that opens `Text`, or 0.
inline size_t libcxxTagLength(llvm::StringRef Text) {
  auto Fits = [](char Wanted, char Found) {
    return Wanted == '#'   ? llvm::isDigit(Found)
           : Wanted == '@' ? Found >= 'a' && Found <= 'z'
                           : Wanted == Found;
  };
  for (llvm::StringRef Tag : {"B6v#####", "B7v######", "B8@@######", "B9@@@######"})
    if (Text.size() >= Tag.size() && std::equal(Tag.begin(), Tag.end(), Text.begin(), Fits))
      return Tag.size();
  return 0;
}

inline bool isLibraryName(llvm::StringRef Symbol) {
  if (!Symbol.consume_front("_Z"))
    return false;
  Symbol.consume_front("Z");
  if (Symbol.consume_front("N"))
    Symbol = Symbol.ltrim("rVKRO");
  return Symbol.starts_with("9__gnu_cxx") ||
         (Symbol.size() > 1 && Symbol[0] == 'S' && llvm::StringRef("tabsiod").contains(Symbol[1]));
}

// The symbol without LTO's renaming, and with libc++'s version tag as a wildcard.
inline std::string stableName(llvm::StringRef Symbol) {
  Symbol.consume_front("\1"); // It marks an `asm` label.
  for (;;) {
    auto [Stem, Number] = Symbol.rsplit('.');
    if (Number.empty() || !llvm::all_of(Number, llvm::isDigit))
      break;
    Symbol = Stem;
    if (!Symbol.consume_back(".llvm"))
      Symbol.consume_back(".__uniq");
  }
  std::string Name;
  while (!Symbol.empty()) {
    size_t Tag = Symbol.front() == 'B' ? libcxxTagLength(Symbol) : 0;
    Name += Tag ? "B*" : Symbol.take_front();
    Symbol = Symbol.drop_front(Tag ? Tag : 1);
  }
  return Name;
}

// Whether a key's source, which is empty for a global function, can mean this path.
inline bool isSuffix(llvm::StringRef Suffix, llvm::StringRef Path) {
  auto Same = [](char Wanted, char Found) { return Wanted == (Found == '\\' ? '/' : Found); };
  if (Suffix.empty() || Suffix.size() > Path.size())
    return Suffix.empty();
  llvm::StringRef Start = Path.drop_back(Suffix.size());
  return std::equal(Suffix.begin(), Suffix.end(), Start.end(), Same) &&
         (Start.empty() || Same('/', Start.back()));
}

// As much of the path as any decision or fact names.
inline llvm::StringRef longestNamedSuffix(const Settings &Given, llvm::StringRef Path) {
  llvm::StringRef Longest;
  auto Consider = [&](llvm::StringRef Suffix) {
    if (Suffix.size() > Longest.size() && isSuffix(Suffix, Path))
      Longest = Suffix;
  };
  for (const Decision &Each : Given.Decisions) {
    Consider(Each.CallerSource);
    Consider(Each.CalleeSource);
  }
  for (const auto &Namesakes : Given.Net.Facts.ByCallee)
    for (const LinkFacts::Row &Each : Namesakes.second)
      Consider(Each.Source);
  return Longest;
}

struct Place {
  llvm::StringRef Symbol, Source;
};

// A decision for the pair comes before one for the callee.
inline std::optional<bool> findDecision(const Settings &Given, Place Caller, Place Callee) {
  std::string AnyCaller = "\n" + stableName(Callee.Symbol);
  for (const std::string &Names : {stableName(Caller.Symbol) + AnyCaller, AnyCaller}) {
    auto Found = Given.ByNames.find(Names);
    if (Found == Given.ByNames.end())
      continue;
    for (const Decision *Each : llvm::reverse(Found->second))
      if (isSuffix(Each->CallerSource, Caller.Source) &&
          isSuffix(Each->CalleeSource, Callee.Source))
        return Each->Inline;
  }
  return std::nullopt;
}

// The callee's values, or null. Of namesakes, the one with the longest source counts.
inline const int64_t *findFacts(const LinkFacts &Facts, Place Callee) {
  auto Found = Facts.ByCallee.find(stableName(Callee.Symbol));
  if (Found == Facts.ByCallee.end())
    return nullptr;
  const LinkFacts::Row *Best = nullptr;
  for (const LinkFacts::Row &Each : Found->second)
    if (isSuffix(Each.Source, Callee.Source) && (!Best || Each.Source.size() > Best->Source.size()))
      Best = &Each;
  return Best ? &Facts.Values[Best->Start] : nullptr;
}

} // namespace es
