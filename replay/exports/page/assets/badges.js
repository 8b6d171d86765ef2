// Gives each job a letter and a hue, which it keeps throughout.
const HUES = [212, 140, 275, 178, 315, 92, 242];
const CAPITALS = "ABCDEFGHJKLMNPQRSTUVWYZ";
const SMALL_LETTERS = "abcdefghjkmnpqrstuvwyz23456789";

// The largest jobs each have a capital. The rest are dealt badges in turn, passing over those whose job still runs.
function dealBadges() {
  const holders = [...Map.groupBy(grants, (grant) => grant.job)].map(([job, its]) =>
    ({ job, its, weight: sum(its, (grant) => (grant.gpu_milli + 1) * (grant.to - grant.from)) }));
  holders.toSorted((a, b) => b.weight - a.weight).slice(0, CAPITALS.length).forEach(({ job }, place) =>
    Object.assign(job, { letter: CAPITALS[place], hue: HUES[place % HUES.length] }));

  const busyUntil = new Array(HUES.length * SMALL_LETTERS.length).fill(0);
  let turn = 0;
  for (const { job, its } of holders.filter((each) => !each.job.letter)) {
    for (let tries = 0; tries < busyUntil.length && busyUntil[turn] > its[0].from; tries++) turn = (turn + 1) % busyUntil.length;
    busyUntil[turn] = its.reduce((end, grant) => Math.max(end, grant.to), busyUntil[turn]);
    Object.assign(job, { letter: SMALL_LETTERS[turn % SMALL_LETTERS.length], hue: HUES[turn % HUES.length] });
    turn = (turn + 1) % busyUntil.length;
  }
}

const badgeOf = (job) => el("span", { class: "badge held", "--hue": job.hue ?? HUES[0], "aria-hidden": "true" }, job.letter);
