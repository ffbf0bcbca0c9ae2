# Simulates scores.csv, a cohort with competing events, entry times, weights and recurrent events, and writes what R
# makes of it to scores.json. Needs survival, cmprsk, riskRegression and jsonlite. Run it in this folder.

suppressMessages({library(survival); library(riskRegression); library(prodlim)})

set.seed(1414)
TIMES <- c(3, 5, 8) # whole numbers, so that tied events, censorings and entries fall on them
n <- 160
x <- round(rnorm(n), 1)
z <- rbinom(n, 1, 0.5)
ends <- cbind(runif(n, 1, 20), rexp(n, 0.1 * exp(0.6 * x)), rexp(n, 0.07 * exp(0.5 * z)))
d <- data.frame(time = ceiling(2 * apply(ends, 1, min)) / 2, status = apply(ends, 1, which.min) - 1, x, z)
d$entry <- floor(2 * d$time * runif(n) * rbinom(n, 1, 0.6)) / 2
d$weight <- round(runif(n, 0.3, 3), 2)
d$group <- findInterval(x, c(-0.4, 0.4))
for (t in TIMES) d[[paste0("F_", t)]] <- round(plogis(-2.5 + 0.25 * t + 0.6 * x - 0.05 * t * z), 2)
write.csv(d, "scores.csv", row.names = FALSE)
d$event <- as.integer(d$status == 1)

# In the recurrent form of the cohort, each four rows are one patient's, laid end to end.
d$patient <- (seq_len(n) - 1) %/% 4
d$stop <- ave(d$time, d$patient, FUN = cumsum)
d$start <- d$stop - d$time

tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
band <- function(at, column = 1) lapply(list(value = if (is.null(at$pstate)) at$surv else at$pstate, lower = at$lower, upper = at$upper),
                                        function(part) unname(as.matrix(part)[, column]))

# The robust score test of adding x g(t), from R's own score residuals on rows that are cut at every event.
robust_zph <- function(d, fit) {
  km <- survfit(Surv(from, to, event) ~ 1, d)
  cut <- survSplit(Surv(from, to, event) ~ ., d, cut = km$time)
  cut$g <- 1 - c(1, km$surv)[findInterval(cut$to, km$time, left.open = TRUE) + 1]
  wider <- coxph(Surv(from, to, event) ~ x + z + I(x * g) + I(z * g), cut, weights = w, init = c(coef(fit), 0, 0),
                 iter.max = 0, robust = FALSE, model = TRUE)
  shares <- residuals(wider, "score", collapse = cut$id, weighted = TRUE)
  information <- solve(wider$var)
  shares <- shares[, 3:4] - shares[, 1:2] %*% solve(information[1:2, 1:2], information[1:2, 3:4])
  u <- colSums(shares)
  unname(c(u^2 / colSums(shares^2), u %*% solve(crossprod(shares), u)))
}

values <- function(from, to, w, id, robust) {
  d <- cbind(d[c("event", "status", "x", "z", "group")], from, to, w, id)
  km <- survfit(Surv(from, to, event) ~ 1, d, weights = w, cluster = if (robust) id, robust = robust)
  cox <- coxph(Surv(from, to, event) ~ x + z, d, weights = w, control = tight, model = TRUE)
  groups <- coxph(Surv(from, to, event) ~ factor(group) + strata(z), d, weights = w, cluster = id, ties = "breslow")
  result <- list(
    kaplan_meier = band(summary(km, TIMES)), median = unname(quantile(km, 0.5)$quantile),
    harrell = concordance(Surv(from, to, event) ~ x + strata(z), d, weights = w, reverse = TRUE)$concordance,
    robust_log_rank = drop(groups$rscore), coef = unname(coef(cox)),
    zph = unname(cox.zph(cox)$table[, "chisq"]), robust_zph = robust_zph(d, cox)
  )
  if (anyDuplicated(id)) {
    count <- summary(km, TIMES)
    return(c(result, list(mean_count = count$cumhaz, mean_count_se = count$std.chaz)))
  }
  johansen <- survfit(Surv(from, to, factor(status)) ~ 1, d, weights = w, id = id)
  c(result, list(aalen_johansen = band(summary(johansen, TIMES), 2)))
}

gray <- function(...) unname(cmprsk::cuminc(d$time, d$status, d$group, ...)$Tests[1, 1:2])
scored <- Score(list(m = as.matrix(d[paste0("F_", TIMES)])), Hist(time, status) ~ 1, d, times = TIMES, cause = 1,
                cens.model = "km", se.fit = FALSE)
jsonlite::write_json(list(
  times = TIMES,
  plain = values(0, d$time, 1, 1:n, FALSE),
  entry = values(d$entry, d$time, 1, 1:n, FALSE),
  weights = values(0, d$time, d$weight, 1:n, TRUE),
  entry_weights = values(d$entry, d$time, d$weight, 1:n, TRUE),
  recurrent = values(d$start, d$stop, 1, d$patient, TRUE),
  # The score test of the exact partial likelihood is the log-rank test, which survdiff does not give with entry.
  log_rank_entry = coxph(Surv(entry, time, event) ~ factor(group) + strata(z), d, ties = "exact", iter.max = 0)$score,
  gray = gray(), gray_stratified = gray(d$z),
  auc = scored$AUC$score$AUC, brier = scored$Brier$score[model == "m"]$Brier,
  brier_null = scored$Brier$score[model != "m"]$Brier
), "scores.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
