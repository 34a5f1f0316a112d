# Written by es-inliner; format 2. Part of order.sh: applies a stored order to today's sections.
# From the parts `order`, `rows` and `script`, it writes order.ld, and in `expected` what the map of
# that link must show. From the parts `expected` and `result`, it fails if the map shows otherwise.
#
# A section that the order does not name stays behind its predecessor if its object has sections that
# may move, as a new function does. Any other is fixed, and nothing moves past a fixed section.
#
# A program may rely on an alignment that it has only by chance. So padding keeps a fixed section or a
# constant as well aligned as it is, up to a word, and keeps the gaps within a block as they are.

BEGIN { FS = "\t"; copy = ENVIRON["ES_FOLDER"] "/order.ld"; expected = ENVIRON["ES_FOLDER"] "/expected" }

part == "order" {
  split($0, word, " ")
  rank_of[word[1], word[2]] = ranks = FNR
  is_tied[ranks] = word[3] == "tied"
  stays[ranks] = is_tied[ranks] ? stays[ranks - 1] : word[3] == "fixed"
}

part == "rows" {
  if ($1 != "assignment") namesakes[$4]++
  if ($2 && !($2 in starts)) starts[$2] = low_part($9)
  if ($1 == "floating") next
  lines[++count] = $3 FS $4 FS $5; outputs[count] = $3; ranges[count] = $2; names[count] = $4; files[count] = $5
  if (!$2) next
  is_checked[$3]
  addresses[count] = low_part($9); sizes[count] = low_part($10); alignments[count] = low_part($11)
  is_wide_constant[count] = $4 ~ /^[.]rodata/ && sizes[count] >= 4
  rank[count] = ($6, $7) in rank_of ? rank_of[$6, $7] : ($8, "-") in rank_of ? rank_of[$8, "-"] : 0
  if (rank[count]) place[rank[count]] = count
  if (rank[count] && !stays[rank[count]]) is_movable[$5]
}

part == "script" && FNR == 1 { join_blocks(); arrange() }
part == "script" && /^es_order_begin_/ { list(substr($0, 16, 1)) }
part == "script" && !/^es_order_(begin|end)_/ { print > copy }

part == "expected" { wanted[++total] = $1 FS $2 FS $3; is_checked[$1]; moduli[total] = $4; abuts[total] = $5 }
part == "result" && $1 != "floating" && $3 in is_checked {
  if (wanted[++seen] != $3 FS $4 FS $5 || low_part($9) % moduli[seen]) exit 1
  if (abuts[seen] && !is_adjacent(end, low_part($9))) exit 1
  end = low_part($9) + low_part($10)
}
END { if (seen != total) exit 1 }

function refuse(reason) { print reason; exit 1 }

# The last six digits of a hexadecimal number. Not every awk can hold a whole address.
function low_part(digits,    i, value) {
  for (i = length(digits) > 6 ? length(digits) - 5 : 1; i <= length(digits); i++)
    value = value * 16 + index("123456789abcdef", substr(digits, i, 1))
  return value + 0
}

function is_adjacent(end, start) { return (end - start) % 16777216 == 0 }
function word_alignment(row) { return addresses[row] % 2 ? 1 : addresses[row] % 4 ? 2 : 4 }

# Sets `joins` for each row that stays with the one before it, `abuts` if no padding may come between
# them, and `is_fixed`.
function join_blocks(    i, r, from) {
  for (i = 1; i <= count; i++) {
    is_fixed[i] = !ranges[i] || ranges[i] != ranges[i - 1] || (rank[i] ? stays[rank[i]] : !(files[i] in is_movable))
    # Code that is not known may run on into what follows it.
    joins[i] = !rank[i] || is_tied[rank[i]] || (is_fixed[i - 1] && !rank[i - 1])
    if (ranges[i] && ranges[i] == ranges[i - 1] && (is_tied[rank[i]] || (joins[i] && is_fixed[i - 1])))
      abuts[i] = is_adjacent(addresses[i - 1] + sizes[i - 1], addresses[i])
  }
  for (r = 1; r <= ranks; r++) {
    if (!is_tied[r]) from = 0
    if (!(r in place)) continue
    if (from && place[r] < from) refuse("two functions whose addresses are taken have changed places")
    for (i = from + 1; from && i <= place[r]; i++) joins[i] = 1
    from = place[r]
  }
}

# Sets `sequence` to the rows in their new order, and `has_moved` for each range that changes.
function arrange(    i, r, head, run, next_free) {
  for (i = 1; i <= count; i++) {
    if (!joins[i] || ranges[i] != ranges[i - 1] || !ranges[i]) head = i
    heads[i] = head; size[head]++
    if (is_fixed[i]) is_fixed[head] = 1
    if (ranges[i]) note_alignment(i, head)
  }
  for (i = 1; i <= count; i++) {
    if (is_fixed[heads[i]]) { sequence[i] = i; run = 0; continue }
    if (!run) next_free[run = i] = i
    run_of[i] = run
  }
  for (r = 1; r <= ranks; r++) {
    head = r in place ? place[r] : 0
    if (!head || heads[head] != head || is_fixed[head]) continue
    for (i = head; i < head + size[head]; i++) sequence[next_free[run_of[head]]++] = i
  }
  for (i = 1; i <= count; i++) if (sequence[i] != i) has_moved[ranges[i]]
  if (!(1 in has_moved || 2 in has_moved)) refuse("no section that it names can move")
  gather_twins()
}

# Sets `moduli` for a block's head: its address must keep its remainder. GNU ld's map has no alignments.
function note_alignment(row, head) {
  if (moduli[head] < alignments[row]) moduli[head] = alignments[row]
  if (!is_fixed[row] && !is_wide_constant[row] && (row == head || alignments[row])) return
  if (moduli[head] < word_alignment(row)) moduli[head] = word_alignment(row)
}

function is_alone_in_run(row, run) { return run && run_of[row] == run && size[heads[row]] == 1 }

# One statement takes all sections of one name in one file, so the later ones follow the first.
function gather_twins(    i, row, twins, each, k, n) {
  for (i = 1; i <= count; i++) if (ranges[i]) twins[lines[i]] = twins[lines[i]] " " i
  for (i = 1; i <= count; i++) {
    if ((row = sequence[i]) in is_written || !(outputs[row] in is_checked)) continue
    n = split(ranges[row] in has_moved ? twins[lines[row]] : row, each, " ")
    for (k = 1; k <= n; k++) {
      if (n > 1 && sequence[i + k - 1] != each[k] && !(is_alone_in_run(row, run_of[row]) && is_alone_in_run(each[k], run_of[row])))
        refuse("the sections of the link lack names of their own")
      is_written[each[k]]
      print lines[row] FS (is_wide_constant[each[k]] ? word_alignment(each[k]) : 1) FS (abuts[each[k]] + 0) > expected
    }
  }
}

function pad(address, modulus) { print ". += (ALIGN(" modulus ") - . + " (address % modulus) ") % " modulus ";" > copy }

function list(range,    i, row, name) {
  # The other range may come first, and may have become shorter.
  if (range in starts) pad(starts[range], 4)
  for (i = 1; range in has_moved && i <= count; i++) if (ranges[i] == range) {
    name = names[row = sequence[i]]
    if (moduli[row] > 1 && moduli[row] > alignments[row]) pad(addresses[row], moduli[row])
    gsub(/[^A-Za-z0-9_.$-]/, "?", name)
    print (namesakes[names[row]] > 1 ? files[row] : "*") "(" name ")" > copy
  }
}
