# Simulates the cohorts in this folder, and writes what R's survival package makes of them to values.json.
# Run it in this folder: Rscript values.R

library(survival)

set.seed(2718)
HORIZONS <- c(2, 4, 7) # whole numbers, so that tied events and censorings fall on them

simulate <- function(n) {
  cohort <- data.frame(
    age = round(rnorm(n, 60, 10)),
    marker = round(rnorm(n), 2),
    stage = sample(c("I", "II", "III"), n, replace = TRUE),
    centre = sample(c("north", "south"), n, replace = TRUE)
  )
  effect <- 0.03 * (cohort$age - 60) + 0.5 * cohort$marker + c(I = 0, II = 0.4, III = 0.9)[cohort$stage]
  shape <- ifelse(cohort$centre == "north", 0.9, 1.5)
  failure <- 9 * (rexp(n) / exp(unname(effect)))^(1 / shape)
  censoring <- runif(n, 0.5, 16)
  cbind(time = signif(pmin(failure, censoring), 6), event = as.integer(failure <= censoring), cohort)
}

cox <- function(cohort, ties, stratified) {
  formula <- Surv(time, event) ~ age + marker + stage
  if (stratified) formula <- update(formula, . ~ . + strata(centre))
  fit <- coxph(formula, cohort, ties = ties, model = TRUE, control = coxph.control(eps = 1e-11, toler.chol = 1e-13))
  influence <- residuals(fit, "dfbeta", collapse = (seq_len(nrow(cohort)) - 1) %/% 2) # two rows to a patient
  curve <- function(row) summary(survfit(fit, cohort[row, ]), HORIZONS)$surv
  list(
    coef = coef(fit),
    se = sqrt(diag(vcov(fit))),
    clustered_se = setNames(sqrt(colSums(influence^2)), names(coef(fit))),
    loglik = fit$loglik[2],
    concordance = unname(fit$concordance["concordance"]),
    zph = cox.zph(fit, transform = "km", terms = FALSE)$table[, "chisq"],
    survival = lapply(1:6, curve)
  )
}

parametric <- function(cohort, distribution) {
  control <- survreg.control(rel.tolerance = 1e-12)
  fit <- survreg(Surv(time, event) ~ age + marker + stage, cohort, dist = distribution, control = control)
  list(coef = -coef(fit)[-1] / fit$scale, se = sqrt(diag(vcov(fit)))[-1], shape = 1 / fit$scale, loglik = fit$loglik[2])
}

kaplan_meier <- function(cohort) {
  fit <- survfit(Surv(time, event) ~ 1, cohort)
  at <- summary(fit, HORIZONS)
  list(
    survival = at$surv, lower = at$lower, upper = at$upper, at_risk = at$n.risk,
    median = unname(quantile(fit, 0.5)$quantile),
    median_follow_up = unname(quantile(survfit(Surv(time, 1 - event) ~ 1, cohort), 0.5)$quantile),
    restricted_mean = sapply(HORIZONS, function(end) unname(summary(fit, rmean = end)$table["rmean"]))
  )
}

log_rank <- function(formula, cohort) {
  test <- survdiff(formula, cohort)
  c(test$chisq, test$pvalue)
}

# The package has no time-dependent AUC, so the pairs are counted here, with its redistribute-to-the-right weights.
auc <- function(horizon, cohort) {
  weights <- rttright(Surv(time, event) ~ 1, cohort)
  cases <- cohort$event == 1 & cohort$time <= horizon
  wins <- (sign(outer(cohort$risk[cases], cohort$risk[cohort$time > horizon], "-")) + 1) / 2
  weighted.mean(rowMeans(wins), weights[cases])
}

scores <- function(cohort, fit) {
  index <- function(formula, ...) concordance(formula, cohort, reverse = TRUE, ...)$concordance
  # brier() moves each censoring later by half the smallest gap between times, so that a patient censored on a
  # horizon counts as a survivor. For Graf et al. (1999) that patient is censored, as here just after the horizon.
  gap <- min(diff(sort(unique(cohort$time))))
  errors <- brier(fit, times = HORIZONS + 0.75 * gap * (HORIZONS %in% cohort$time))
  list(
    harrell = index(Surv(time, event) ~ risk),
    harrell_stratified = index(Surv(time, event) ~ risk + strata(centre)),
    uno = index(Surv(time, event) ~ risk, timewt = "n/G2", ymax = max(HORIZONS)),
    auc = sapply(HORIZONS, auc, cohort),
    brier = unname(errors$brier),
    rsquared = unname(errors$rsquared)
  )
}

analyse <- function(cohort, name) {
  # This model gives many patients the same risk. do.call puts the data in the call, where brier() looks for it.
  fit <- do.call(coxph, list(Surv(time, event) ~ I(age > 60) + stage, data = cohort, ties = "breslow"))
  cohort$risk <- round(predict(fit), 8)
  cohort[paste0("S_", HORIZONS)] <- round(t(summary(survfit(fit, cohort), HORIZONS)$surv), 10)
  write.csv(cohort, paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
  list(
    cox_efron = cox(cohort, "efron", FALSE),
    cox_breslow = cox(cohort, "breslow", FALSE),
    cox_stratified_efron = cox(cohort, "efron", TRUE),
    cox_stratified_breslow = cox(cohort, "breslow", TRUE),
    exponential = parametric(cohort, "exponential"),
    weibull = parametric(cohort, "weibull"),
    kaplan_meier = kaplan_meier(cohort),
    log_rank = log_rank(Surv(time, event) ~ stage, cohort),
    log_rank_stratified = log_rank(Surv(time, event) ~ stage + strata(centre), cohort),
    scores = scores(cohort, fit)
  )
}

as_json <- function(value, indent = "") {
  if (!is.null(names(value))) {
    inner <- paste0(indent, "  ")
    items <- sprintf('%s"%s": %s', inner, names(value), sapply(unname(as.list(value)), as_json, inner))
    return(paste0("{\n", paste(items, collapse = ",\n"), "\n", indent, "}"))
  }
  if (length(value) > 1) return(paste0("[", paste(sapply(value, as_json), collapse = ", "), "]"))
  if (is.character(value)) sprintf('"%s"', value) else sprintf("%.12g", value)
}

distinct <- simulate(120)
tied <- transform(simulate(150), time = ceiling(time))
values <- list(
  versions = list(R = format(getRversion()), survival = format(packageVersion("survival"))),
  horizons = HORIZONS,
  distinct = analyse(distinct, "distinct"),
  tied = analyse(tied, "tied")
)
writeLines(as_json(values), "values.json")
