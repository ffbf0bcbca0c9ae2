# Writes to validation.json what R makes of the predictions in scores.csv: calibration slopes, smooth calibration
# curves, net benefits and recalibrated risks. Needs survival, cmprsk and jsonlite. Run it in this folder.

suppressMessages(library(survival))

d <- read.csv("scores.csv")
d$event <- as.integer(d$status == 1)
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-14, iter.max = 100)
THRESHOLDS <- c(0.205, 0.405)
cll <- function(risk) log(-log(1 - risk))
d$last <- cll(d$F_8)
d$own <- cll(d$F_5)
spline <- function(x, knots) splines::ns(x, knots = knots[2], Boundary.knots = knots[-2])
distances <- function(gap) list(ici = mean(gap), e50 = median(gap), e90 = unname(quantile(gap, 0.9)))

# The binomial regression at a horizon. With the link's derivative as the variance, its equations are sum w x (y - p).
family <- quasi("cloglog", "mu(1-mu)")
family$variance <- function(mu) -(1 - mu) * log(1 - mu)
binomial_fit <- function(terms, status, w, horizon) {
  km <- survfit(Surv(d$time - 1e-3 * (status > 0), status == 0) ~ 1, weights = w) # events leave first
  g <- stepfun(km$time, c(1, km$surv))
  weight <- w * ifelse(d$time > horizon, 1 / g(horizon), (status > 0) / g(d$time - 1e-3))
  y <- as.integer(status == 1 & d$time <= horizon)
  x <- cbind(1, terms)
  coef <- NULL
  for (i in 1:50) { # glm.fit stops by the deviance, which these equations do not minimise
    coef <- suppressWarnings(glm.fit(x, y, weight, coef, mustart = rep(0.3, nrow(d)), family = family))$coefficients
  }
  list(coef = coef, risk = drop(family$linkinv(x %*% coef)))
}
calibration <- function(status, w, knots) {
  gap <- abs(d$F_5 - binomial_fit(spline(d$own, knots), status, w, 5)$risk)
  c(list(slope = unname(binomial_fit(d$last, status, w, 8)$coef[2]), net_benefit = benefit(status, w)),
    if (all(w == 1)) distances(gap) else list(ici = weighted.mean(gap, w)))
}
benefit <- function(status, w) sapply(THRESHOLDS, function(p) {
  treated <- d$F_5 > p
  risk <- summary(survfit(Surv(d$time, factor(status)) ~ 1, weights = w, subset = treated), 5)$pstate[2]
  weighted.mean(treated, w) * (risk - (1 - risk) * p / (1 - p))
})

ones <- rep(1, nrow(d))
knots <- quantile(d$own, c(0.1, 0.5, 0.9))
weighted_knots <- quantile(rep(d$own, round(100 * d$weight)), c(0.1, 0.5, 0.9), type = 1)

# A model from the odd rows is recalibrated on the even ones. These are the first three even rows' risks by time 5.
old <- d[c(TRUE, FALSE), ]
new <- d[c(FALSE, TRUE), ]
recalibrated <- function(developed, updated) {
  beta <- coef(coxph(developed, old, control = tight))
  new$lp <- drop(as.matrix(new[names(beta)]) %*% beta)
  environment(updated) <- environment()
  fit <- coxph(updated, new, control = tight, model = TRUE)
  sapply(1:3, function(row) 1 - summary(survfit(fit, new[row, ], se.fit = FALSE), 5)$surv)
}
lp <- as.matrix(new[c("x", "z")]) %*% cmprsk::crr(old$time, old$status, old[c("x", "z")], gtol = 1e-12)$coef
updated <- predict(cmprsk::crr(new$time, new$status, lp, gtol = 1e-12), lp[1:3, , drop = FALSE])

jsonlite::write_json(list(
  recalibrated = list(
    baseline = recalibrated(Surv(time, event) ~ x + z, Surv(time, event) ~ offset(lp)),
    slope = recalibrated(Surv(time, event) ~ x + z, Surv(time, event) ~ lp),
    stratified = recalibrated(Surv(time, event) ~ x + strata(z), Surv(time, event) ~ lp + strata(z)),
    fine_gray = updated[findInterval(5, updated[, 1]), -1]),
  thresholds = THRESHOLDS,
  plain = calibration(d$event, ones, knots),
  weighted = calibration(d$event, d$weight, weighted_knots),
  competing = calibration(d$status, ones, knots)
), "validation.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
