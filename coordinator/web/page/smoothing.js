// One second's timings jump about, and the straggler and the time left would jump with them.

const SMOOTH_OVER_SECONDS = 5;

let recentOverviews = [];

// Gives each job the mean of its recent timings, as far back as its lanes were shared in the same way.
function smoothed(overview) {
  const isRecent = ({ now }) => now < overview.now && now > overview.now - SMOOTH_OVER_SECONDS;
  recentOverviews = [...recentOverviews.filter(isRecent), overview];
  const sharesOf = (job) => JSON.stringify(job.times?.map(({ node, lanes }) => [node, lanes]));

  const smoothedJob = (job) => {
    const shares = sharesOf(job);
    const alike = recentOverviews.flatMap(({ jobs }) => jobs)
      .filter((old) => old.id === job.id && sharesOf(old) === shares);
    const mean = (measure) => alike.reduce((sum, old) => sum + measure(old), 0) / alike.length;
    const meanTimes = (i) => PHASE_NAMES.map((phase) => [`${phase}_ms`, mean((old) => spent(old.times[i], phase))]);
    return {
      ...job,
      step_ms: mean((old) => old.step_ms ?? job.step_ms),
      samples_per_s: mean((old) => old.samples_per_s ?? job.samples_per_s),
      times: job.times.map((worker, i) => ({ ...worker, ...Object.fromEntries(meanTimes(i)) })),
    };
  };
  return { ...overview, jobs: overview.jobs.map((job) => (job.times?.length > 0 ? smoothedJob(job) : job)) };
}

