// Reads a typed time or position, in the forms that `--at` takes, as a stop.
class BadPosition extends Error {}

const positionOf = (stop) => `clock:${clocks[stop]}`;
const stopByClock = (clock) => clocks.findLastIndex((each) => each <= clock);
const POSITION_FORMS = "03:14, 2026-03-12T03:14Z, -90m, clock:N, an event id, start or head";

// Gives the `stop`, the `event` if one was named, and a `note` if the page could only come near.
function readPosition(typed) {
  const text = typed.trim().replace(/^--at[ =]\s*/, "").replace(/^(['"])(.*)\1$/s, "$2");
  const [, form, rest] = text.match(/^(?:(clock|time|past|checkpoint):)?(.*)$/is);
  const prefix = form?.toLowerCase();
  if (prefix === "past" || prefix === "checkpoint" || text.toLowerCase() === "stable") {
    throw new BadPosition(`The page has only cuts by clock. For this one, run: ${command(["state", "--at", text])}`);
  }
  if (text.toLowerCase() === "start") return { stop: 0 };
  if (text.toLowerCase() === "head") return { stop: lastStop };
  if (text.includes("#")) return readEventId(text);
  if (prefix === "clock") return readClock(rest);
  if (!prefix && /^\d+$/.test(text)) throw new BadPosition(`“${text}” is ambiguous: write clock:${text} or time:${text}.`);
  return stopAtTime(readTime(rest.trim()));
}

function readClock(digits) {
  if (!/^\d+$/.test(digits)) throw new BadPosition(`“${digits}” is not a clock, which is a whole number, as in clock:41.`);
  const clock = BigInt(digits);
  if (clock < clocks[0] || clock > clocks[lastStop]) {
    throw new BadPosition(`clock:${clock} is outside this page, which runs from ${positionOf(0)} to ${positionOf(lastStop)}.`);
  }
  const stop = stopByClock(clock);
  return { stop, note: clocks[stop] !== clock && `The page has no stop at clock:${clock}. This is the last one before it.` };
}

// As on the command line, an epoch may be shortened or left out.
function readEventId(text) {
  const [, origin, seq] = text.match(/^(.+)#(\d+)$/s) ?? [];
  if (!origin) throw new BadPosition(`“${text}” is not an event id, which looks like sched/1#7.`);
  const epochOf = (event) => `${event.source}/${event.epoch}`;
  const like = events.filter((event) => event.seq === seq
    && (event.source === origin || (origin.startsWith(`${event.source}/`) && epochOf(event).startsWith(origin))));
  const exact = like.filter((event) => epochOf(event) === origin);
  const [event, ...others] = exact.length ? exact : like;
  if (others.length) throw new BadPosition(`“${text}” could be ${[event, ...others].map((each) => each.id).join(", ")}.`);
  if (!event) throw new BadPosition(`This page does not list the event ${text}. If the log has it, run: ${command(["state", "--at", text])}`);
  return { stop: event.stop, event };
}

function stopAtTime(time) {
  if (data.from_time == null) throw new BadPosition("No event of this page has a time: give a clock or an event id.");
  if (time < data.from_time || time > data.to_time) {
    throw new BadPosition(`That time is outside this page, which runs from ${moment(data.from_time)} to ${moment(data.to_time)}.`);
  }
  const stop = Math.max(data.times.findLastIndex((each) => each == null || each <= time), 0);
  return { stop, note: `This is the page's last stop by ${moment(time)}.` };
}

const TIME_OF_DAY = /^(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:Z|UTC|([+-])(\d\d):?(\d\d)?)?$/i;
const DURATION = /^-(?=\d)(?:([\d.]+)w)?(?:([\d.]+)d)?(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?$/;
const UNIT_SECONDS = [604_800, 86_400, 3600, 60, 1];

// Gives microseconds since 1970. A time with no offset is in UTC, like all that the page shows.
function readTime(text) {
  const micros = (seconds) => Math.round(seconds * 1e6);
  if (/^-?\d+(\.\d+)?$/.test(text)) return micros(Number(text));
  const logEnd = data.last_recorded_time ?? data.to_time;
  const back = text.match(DURATION)?.slice(1).reduce((all, part, unit) => all + Number(part ?? 0) * UNIT_SECONDS[unit], 0);
  if (back >= 0) return logEnd - micros(back);
  if (/\[.*\]$/.test(text)) throw new BadPosition("The page knows no zones by name. Write an offset, as in 04:12+01:00.");

  // `moment` writes the first years after 1970 as "day 3, 04:12:00".
  const dated = text.replace(/^day (\d{1,4}),? /, (_, day) => new Date((day * DAY) / 1000).toISOString().slice(0, 11));
  const match = dated.replace(/^\d{4}-\d\d-\d\d$/, "$&T00:00").match(TIME_OF_DAY);
  if (!match) throw new BadPosition(`“${text}” is not a time or a position. Give ${POSITION_FORMS}.`);
  const [, date, hour, minute, second = 0, sign, offsetHours = 0, offsetMinutes = 0] = match;
  if (hour > 23 || minute > 59 || second >= 60 || offsetHours > 23 || offsetMinutes > 59) {
    throw new BadPosition(`“${text}” is not a time of day: write it from 00:00 to 23:59.`);
  }
  const offset = (sign === "-" ? -1 : 1) * (offsetHours * 3600 + offsetMinutes * 60);
  const ofDay = micros(hour * 3600 + minute * 60 - offset) + micros(second);
  if (!date) return ofDay + DAY * Math.floor((Math.min(logEnd, data.to_time) - ofDay) / DAY);
  const midnight = new Date(`${date}T00:00Z`);
  if (Number.isNaN(midnight.getTime()) || !midnight.toISOString().startsWith(date)) throw new BadPosition(`${date} is not a date.`);
  return midnight.getTime() * 1000 + ofDay;
}
