-- A workout for each part of the Lua interpreter, with known answers. Lua's tests ship apart from it.

local function same(found, wanted)
  if found ~= wanted then error(("got %s, wanted %s"):format(found, wanted), 2) end
end

-- The virtual machine: loops, tables, integer and float arithmetic.
local composite, primes = {}, 0
for n = 2, 100000 do
  if not composite[n] then
    primes = primes + 1
    for multiple = n * n, 100000, n do composite[multiple] = true end
  end
end
same(primes, 9592)
same(math.maxinteger + 1, math.mininteger)
same(-7 // 2, -4)
same(-7 % 3, 2)
same(0xF0 ~ 0xFF | 1 << 8, 0x10F)
same(("%.6f"):format(4 * math.atan(1)), "3.141593")
same(math.tointeger("0x10" + 0.0), 16)

-- Recursion, closures, varargs and tail calls.
local function queens(size, row, columns, left, right)
  if row == size then return 1 end
  local count = 0
  for column = 0, size - 1 do
    local bit = 1 << column
    if (columns | left | right) & bit == 0 then
      count = count + queens(size, row + 1, columns | bit, (left | bit) << 1, (right | bit) >> 1)
    end
  end
  return count
end
same(queens(8, 0, 0, 0, 0), 92)
local function down(n, ...) if n == 0 then return select("#", ...) end return down(n - 1, ...) end
same(down(1000000, nil, nil, 3), 3)

-- Strings, patterns, packing and UTF-8.
same(("the quick brown fox"):gsub("%f[%w](%w)(%w*)", function(a, b) return a:upper() .. b end),
  "The Quick Brown Fox")
same(("f(a(b)c)d"):match("%b()"), "(a(b)c)")
same(("ab"):rep(3, "-"):reverse(), "ba-ba-ba")
same(select(2, string.unpack("<i2s1", string.pack("<i2s1", -2, "lua"))), "lua")
same(utf8.len(utf8.char(228, 8364, 128512)), 3)
same(load("return " .. ("%q"):format("a\0\n\"b"))(), "a\0\n\"b")

-- Sorting and moving.
local shuffled = {}
for index = 0, 10006 do shuffled[index + 1] = index * 7919 % 10007 end
table.sort(shuffled, function(a, b) return a > b end)
for index, value in ipairs(shuffled) do same(value, 10007 - index) end
same(table.concat(table.move({ 1, 2, 3 }, 1, 3, 2), ","), "1,1,2,3")

-- The compiler, and its dump and undump.
local terms = {}
for n = 1, 300 do terms[n] = ("do local x <const> = %d; sum = sum + x end"):format(n) end
local chunk = assert(load("local sum = 0 " .. table.concat(terms, " ") .. " goto e ::e:: return sum"))
same(load(string.dump(chunk, true), "dumped", "b")(), 45150)
assert(select(2, load("x = = 1")):find("unexpected symbol"))

-- Errors and coroutines, which use longjmp.
local closed = 0
local worker = coroutine.wrap(function()
  same(select(2, pcall(function()
    local _ <close> = setmetatable({}, { __close = function() closed = closed + 1 end })
    error({ code = coroutine.yield(1) })
  end)).code, 42)
  return 2
end)
same(worker() + worker(42) + closed, 4)
local function endless() return 1 + endless() end
assert(select(2, pcall(endless)):find("stack overflow"))

-- Metatables, and the collector in both modes.
local chain = setmetatable({}, { __index = function(_, key) return key * 2 end, __len = rawlen })
same(chain[21] + #chain, 42)
for _, mode in ipairs({ "generational", "incremental" }) do
  collectgarbage(mode)
  local weak, finalised = setmetatable({}, { __mode = "k" }), 0
  local counting = { __gc = function() finalised = finalised + 1 end }
  for n = 1, 20000 do weak[setmetatable({ tostring(n) }, counting)] = n end
  collectgarbage()
  collectgarbage()
  same(finalised, 20000)
  same(next(weak), nil)
end

-- Files, dates and the debug library.
local file = io.tmpfile()
file:write("12.5 rest\n", "second"):seek("set")
same(table.concat({ file:read("n", "l", "a") }, "|"), "12.5| rest|second")
same(os.date("!%Y-%m-%d", 86400 * 365), "1971-01-01")
same(debug.getlocal(queens, 3), "columns")

print("all checks passed")
