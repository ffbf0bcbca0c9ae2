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
slope <- function(fit) list(slope = unname(coef(fit)), se = sqrt(fit$var[1]))

cox_gap <- function(knots, w) {
  d$basis <- spline(d$own, knots)
  fit <- coxph(Surv(time, event) ~ basis, d, weights = w, control = tight, model = TRUE)
  abs(d$F_5 - (1 - drop(summary(survfit(fit, d, se.fit = FALSE), 5)$surv)))
}
benefit <- function(status, w) sapply(THRESHOLDS, function(p) {
  treated <- d$F_5 > p
  risk <- summary(survfit(Surv(d$time, factor(status)) ~ 1, weights = w, subset = treated), 5)$pstate[2]
  weighted.mean(treated, w) * (risk - (1 - risk) * p / (1 - p))
})

ones <- rep(1, nrow(d))
knots <- quantile(d$own, c(0.1, 0.5, 0.9))
weighted_knots <- quantile(rep(d$own, round(100 * d$weight)), c(0.1, 0.5, 0.9), type = 1)
basis <- spline(d$own, knots)
gray <- cmprsk::crr(d$time, d$status, basis, gtol = 1e-12, maxiter = 100)
incidence <- predict(gray, basis)
gray_slope <- cmprsk::crr(d$time, d$status, d$last, gtol = 1e-12, maxiter = 100)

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
  plain = c(slope(coxph(Surv(time, event) ~ last, d, control = tight)), distances(cox_gap(knots, ones)),
            list(net_benefit = benefit(d$event, ones))),
  stratified = c(slope(coxph(Surv(time, event) ~ last + strata(z), d, control = tight)), distances(cox_gap(knots, ones)),
                 list(net_benefit = benefit(d$event, ones))),
  weighted = c(slope(coxph(Surv(time, event) ~ last, d, weights = weight, robust = TRUE, control = tight)),
               list(ici = weighted.mean(cox_gap(weighted_knots, d$weight), d$weight),
                    net_benefit = benefit(d$event, d$weight))),
  competing = c(slope(list(coefficients = gray_slope$coef, var = gray_slope$var)),
                distances(abs(d$F_5 - incidence[findInterval(5, incidence[, 1]), -1])),
                list(net_benefit = benefit(d$status, ones)))
), "validation.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
